"""Asks the plugin what it would do with a query. It needs the jar on the driver, and no GPU."""

from __future__ import annotations

from ..jvm import add_driver_jar as load
from ..jvm import has_rapids_jar as is_loaded
from ..jvm import rapids_report as report_on

__all__ = ["is_loaded", "load", "report_on"]
