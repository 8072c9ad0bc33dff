"""Sphinx configuration. Neither the build nor the built pages need a network."""

import doctest
from importlib.metadata import version as installed_version

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

project = "sklearn-rkbs"
release = installed_version(project)

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.doctest",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "examples"]
templates_path = ["_templates"]

smartquotes = False  # Types such as "auto" must read as they are typed.
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
numpydoc_show_class_members = False

doctest_default_flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "auto_examples",
    "download_all_examples": False,
    "write_computation_times": False,
    "within_subsection_order": "FileNameSortKey",
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {"**": ["sidebar-contents"]}
html_theme_options = {"navbar_center": [], "show_toc_level": 2}
html_math_renderer = "mathml"


def write_mathml(translator, node):
    """Write a formula as MathML, which browsers draw without a script."""
    is_block = isinstance(node, nodes.math_block)
    formula = tex2mathml(node.astext(), as_block=is_block)
    translator.body.append(f"<p>{formula}</p>" if is_block else formula)
    raise nodes.SkipNode


def unlink_inherited(app, env, node, text):
    """Leave as text the links into scikit-learn's manual that its methods bring."""
    inherited = ":docstring of sklearn." in (node.source or "")
    return text if inherited else None


def setup(app):
    app.connect("missing-reference", unlink_inherited)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
