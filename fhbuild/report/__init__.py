"""One view model, rendered as a chart, HTML, Markdown and PDF."""
