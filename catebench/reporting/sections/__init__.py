"""The sections of the table report.

A section is a module with two names. `TEMPLATE` is the path of its template. ``build_variables(report, treatment)``
returns the dict that the template receives as ``section``, or None to omit the section. A closing section takes
`report` alone. The layouts in `catebench.reporting.table_report` list the sections in page order.
"""
