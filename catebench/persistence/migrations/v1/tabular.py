"""Format 1's column encodings."""

from catebench.persistence.migrations.v1.keys import Record, make_node, rename_keys, unpack_record


def migrate_encoder(coding: Record) -> Record:
    """Convert the ``coding`` record to a node."""
    schema, outcome, control, success, roles = unpack_record(coding, "schema", "outcome", "control", "success", "roles")
    columns, image_shape = unpack_record(schema, "columns", "image")
    schema_node = make_node(
        "tabular/schema",
        state={"image_shape": image_shape},
        children={"columns": [_migrate_column(column) for column in columns]},
    )
    return make_node(
        "tabular/encoder",
        state={"control_label": control, "success_label": success, "column_roles": roles, "outcome_format": None},
        children={"schema": schema_node, "outcome_scaler": _migrate_scaler(outcome)},
    )


def _migrate_scaler(scale: Record) -> Record:
    state = rename_keys(scale, {"centre": "center", "spread": "scale", "binary": "is_binary"})
    return make_node("tabular/scaler", state=state)


def _migrate_column(column: Record) -> Record:
    if "levels" in column:
        state = rename_keys(column, {"name": "name", "levels": "levels", "shares": "frequencies"})
        return make_node("tabular/categorical_column", state=state)
    name, scale, has_missing_indicator, is_date = unpack_record(column, "name", "scale", "flagged", "dates")
    return make_node(
        "tabular/numeric_column",
        state={"name": name, "has_missing_indicator": has_missing_indicator, "is_date": is_date, "text_format": None},
        children={"scaler": _migrate_scaler(scale)},
    )
