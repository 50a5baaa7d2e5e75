"""The type argument of a port. C++ never compiles it, so real headers hold typos: only the names in it count."""

from collections.abc import Callable, Mapping

from custom_op.dtypes import DataType
from custom_op.headers.tokens import Token


def _named(names: str) -> list[DataType]:
    return [DataType[f"DT_{name}"] for name in names.split()]


_SIGNED = _named("INT8 INT16 INT32 INT64")
_UNSIGNED = _named("UINT8 UINT16 UINT32 UINT64")
_FLOATING = _named("DOUBLE FLOAT FLOAT16")
_COMPLEX = _named("COMPLEX32 COMPLEX64 COMPLEX128")
_QUANTIFIED = _named("QINT8 QINT16 QINT32 QUINT8 QUINT16")
_REAL = _SIGNED + _UNSIGNED + _FLOATING + _named("BF16")
_GROUPS = {
    "IndexNumberType": _named("INT32 INT64"),
    "SignedDataType": _SIGNED,
    "UnsignedDataType": _UNSIGNED,
    "IntegerDataType": _SIGNED + _UNSIGNED,
    "FloatingDataType": _FLOATING,
    "FLOAT": _named("FLOAT FLOAT16 BF16"),
    "ComplexDataType": _COMPLEX,
    "QuantifiedType": _QUANTIFIED,
    "RealNumberType": _REAL,
    "UnaryDataType": _COMPLEX + _FLOATING + _named("BF16"),
    "NumberType": _REAL + _COMPLEX + _named("QINT8 QINT32 QUINT8"),
    "BasicType": _REAL + _COMPLEX + _QUANTIFIED,
    "OrdinaryType": _REAL + _COMPLEX + _named("BOOL"),
    "ALL": _REAL + _COMPLEX + _QUANTIFIED + _named("BOOL RESOURCE STRING"),
}
_MISSPELT = {
    "DT_FP32": "DT_FLOAT",
    "DT_HALF": "DT_FLOAT16",
    "DT_FLOAT32": "DT_FLOAT",
    "DT_BFLOAT16": "DT_BF16",
    "DT_FLOAT64": "DT_DOUBLE",
    "DT_FP16": "DT_FLOAT16",
}
_NOISE = {"TensorType", "ListTensorType", "ge", "DataType"}


def data_type_named(name: str) -> DataType | None:
    name = "DT_" + name[3:] if name.startswith("DI_") else name
    return DataType.__members__.get(_MISSPELT.get(name, name))


def read_types(
    tokens: list[Token], macros: Mapping[str, list[Token]], warn: Callable[[int, str], None]
) -> list[DataType] | None:
    """None, which accepts anything, if a name is not understood: a guess could refuse a valid model."""
    found: list[DataType] = []
    understood = True
    pending, expanded = tokens[::-1], set()
    while pending:
        text, line = pending.pop()
        if not text.isidentifier() or text in _NOISE or text in expanded:
            continue
        if text in macros:
            expanded.add(text)
            pending += macros[text][::-1]
        elif text in _GROUPS:
            found += _GROUPS[text]
        elif (data_type := data_type_named(text)) is not None:
            found.append(data_type)
            if data_type.name != text:
                warn(line, f"{text} is read as {data_type.name}")
        else:
            understood = False
            warn(line, f"the type {text} is unknown, so this port's dtype is not checked")
    return found if understood and found else None
