def check_events(events):
    """Every event that a test's broker carried."""
    for event in events:
        assert event["specversion"] == "1.0"
