"""Results as pages, figures, tables and videos."""
