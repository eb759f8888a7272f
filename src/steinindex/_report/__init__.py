"""One self-contained web page about a fit."""

from steinindex._report.page import report_html
from steinindex._report.writing import write_report

__all__ = ["report_html", "write_report"]
