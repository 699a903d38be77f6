"""How the findings were computed."""

from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/methodology.html"


def build_variables(report: ReportContext) -> TemplateVariables:
    """Collect the settings that the text names."""
    analysis = report.analysis
    schema = analysis.encoder.schema
    categorical_names = schema.categorical_names
    return {
        "fold_count": analysis.fold_count,
        "cluster_column": analysis.encoder.column_roles.get("cluster"),
        "cluster_setting": report.format_setting_name("cluster"),
        "has_output_files": bool(report.input_file_names),
        "interval_method": analysis.interval_method,
        "numeric_names": [name for name in schema.names if name not in categorical_names],
        "categorical_names": categorical_names,
    }
