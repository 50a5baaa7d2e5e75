"""A pack that is a package of its own. Once installed, it is found without `--plugins`.

pip install samples/third_party_pack
python samples/third_party_pack/make_model.py vendor.onnx
onnx-plugin convert vendor.onnx -o standard.onnx
"""

from acme_pack import activations

__all__ = ["activations"]
