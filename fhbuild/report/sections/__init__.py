"""A run's page, one file for each section. `run_page.SECTIONS` puts them in order."""
