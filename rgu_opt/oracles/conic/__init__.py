"""Best responses of a set that is known by its constraints, by HiGHS and Clarabel."""
