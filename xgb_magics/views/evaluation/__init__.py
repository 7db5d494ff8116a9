"""An evaluation as text, as a panel, as figures and as a page."""
