"""Settings of the manual's site, which `make docs` builds."""

project = "eqdisc"
author = project_copyright = "The eqdisc authors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "furo"
html_title = "eqdisc"
