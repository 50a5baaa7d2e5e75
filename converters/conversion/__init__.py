"""Match, bind and splice: a model's nodes go through their plugins."""

from converters.conversion.converting import convert, inspect_model
from converters.conversion.report import BlockedError, ConversionError, ConvertedNode, Report
from converters.conversion.result import Result

__all__ = ["BlockedError", "ConversionError", "ConvertedNode", "Report", "Result", "convert", "inspect_model"]
