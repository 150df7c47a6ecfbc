"""What is published from the results file: two pages, a chart and the README's table."""
