"""Results for people: the terminal summary, charts and the HTML report."""
