"""Shows runs, searches and evaluations: as text, as HTML panels with SVG charts, and as plotly figures."""
