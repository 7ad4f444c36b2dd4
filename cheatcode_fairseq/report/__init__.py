"""Rendering of analysis results as findings, tables, figures and an HTML page."""
