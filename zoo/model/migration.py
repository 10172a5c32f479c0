"""Migrations of `architecture.json`. Each function converts one format version to the next."""

from typing import Any

Json = dict[str, Any]


def model_1_to_2(saved: Json) -> Json:
    """Format 1 had one preprocessing step, which squashed every scaled number, and no schema."""
    from zoo.data.readers.tables.numbers import is_number

    features, layout = saved["inputs"]["features"], saved["inputs"]["layout"]

    def field(name: str, kind: str, values: tuple[str, ...] = ()) -> Json:
        return {
            "name": name,
            "kind": kind,
            "decimal": "comma" if layout["decimal_comma"] else None,
            "dates": "by-file",
            "percent": name in layout["percent"],
            "numeric": kind == "category" and all(is_number(value) for value in values if value),
        }

    schema = {name: layout[name] for name in ("columns", "header", "input", "where")}
    schema |= {"targets": [field(name, "number") for name in layout["target"]], "delimiter": ";"}
    if features["kind"] == "table":
        columns = features["columns"]
        schema["fields"] = [field(c["name"], c["kind"], c.get("values", ())) for c in columns]
        scalings = [part for column in columns for part in _scalings(column, features["clip"])]
        shift, scale, bound = zip(*scalings, strict=True)
        transforms = [
            {"kind": "columns", "columns": columns},
            {"kind": "scale", "shift": shift, "scale": scale, "bound": bound},
        ]
    else:
        schema |= {"shape": features["shape"], "pixels": features["kind"] == "pixels"}
        scaling = {"kind": "scale", "bound": [features.get("clip")]}
        transforms = [features if schema["pixels"] else features | scaling]
    inputs = {"schema": schema, "transforms": transforms, "coverage": None}
    return saved | {"inputs": inputs | {"left_out": saved["inputs"]["left_out"]}}


def model_2_to_3(saved: Json) -> Json:
    """In format 2, an interval's width depended on the prediction alone.

    Each image of more than 8 bits was scaled on its own. Times were converted to UTC, which is what
    a date field with no `clock` means.
    """
    schema = saved["inputs"]["schema"] | {"pixel_scale": "by-file"}
    residuals = [
        {
            "factors": [{"feature": None, "knots": old["knots"], "values": old["spreads"]}],
            "scaled": old["scaled"],
        }
        for old in saved.get("residuals", ())
    ]
    return saved | {"residuals": residuals, "inputs": saved["inputs"] | {"schema": schema}}


MODEL_MIGRATIONS = {1: model_1_to_2, 2: model_2_to_3}


def _scalings(column: Json, bound: float | None) -> list[tuple[float, float, float | None]]:
    unchanged = (0.0, 1.0, None)
    if "shift" not in column:
        return [unchanged]
    others = column["flags_missing"] + 2 * len(column.get("cycles", ()))
    return [(column["shift"], column["scale"], bound), *[unchanged] * others]
