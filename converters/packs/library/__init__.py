"""The standard forms of the ops in `custom_op.library`."""
