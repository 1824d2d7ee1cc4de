"""The view model as HTML, Markdown and PDF."""
