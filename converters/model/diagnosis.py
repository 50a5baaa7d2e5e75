"""What a file is, when it is not an ONNX model."""

import re

_SIGNATURES = [
    (
        rb"(\xef\xbb\xbf)?\s*<(!--|(?i:!doctype html|html|head|body|meta|script|title)\b)",
        "an HTML page, not a model; the download got a web page, so use the link to the raw file",
    ),
    (
        rb"PK\x03\x04.*(data\.pkl|constants\.pkl|/archive_format|/byteorder|/version|/\.data/)",
        "a PyTorch checkpoint (a zip archive), not an ONNX model; export it with torch.onnx.export",
    ),
    (rb"PK\x03\x04.{26}[^\0/]{1,200}\.npy", "a NumPy .npz archive, not an ONNX model"),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive, such as a PyTorch checkpoint, not an ONNX model; unpack or export it"),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint, not an ONNX model; export it to ONNX"),
    (rb".{4}\0{4}\{", "a safetensors file, which holds weights but no graph; export the model to ONNX"),
    (rb"GGUF", "a GGUF file, not an ONNX model"),
    (rb".\0{3}ORTM", "in onnxruntime's .ort format; use the .onnx file that it was made from"),
    (rb".\0{3}TFL3", "a TensorFlow Lite model, not an ONNX model"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model, not an ONNX model"),
    (rb"\x93NUMPY", "a NumPy .npy array, not an ONNX model"),
    (
        rb"\x1f\x8b|\xfd7zXZ|BZh|\x28\xb5\x2f\xfd|[^\x08].{256}ustar(\0|  \0)",
        "a compressed file or an archive; unpack it first",
    ),
    (rb"\s*<\?xml", "an XML document, not an ONNX model"),
    (rb"\0{16}", "filled with zeros at its start, as an unfinished download is; download it again"),
]


def is_lfs_pointer(head: bytes) -> bool:
    """Whether a file that begins so is Git LFS's stand-in for the real one."""
    return head.startswith((b"version https://git-lfs", b"version https://hawser"))


def recognize(head: bytes) -> str | None:
    """The end of the sentence "the file is ...", if its first bytes show that it is no model."""
    if not head.strip():
        return "empty"
    if is_lfs_pointer(head):
        return "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`"
    return next((verdict for pattern, verdict in _SIGNATURES if re.match(pattern, head, re.DOTALL)), None)
