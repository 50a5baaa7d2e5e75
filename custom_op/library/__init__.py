"""Ready-made target ops. They live in a registry of their own, and show in no listing of the user's."""

from custom_op._scope import reserve_package

REGISTRY = reserve_package(__name__)

from custom_op.library import elementwise, pooling  # noqa: E402, F401
