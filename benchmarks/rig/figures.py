import statistics


def spread(samples, unit="s", digits=2):
    low, middle, high = min(samples), statistics.median(samples), max(samples)
    return f"{middle:.{digits}f} {unit} ({low:.{digits}f} to {high:.{digits}f}, n={len(samples)})"


def report(what, ours, stock=None):
    line = f"{what}: {spread(ours)}"
    if stock:
        ratio = statistics.median(stock) / statistics.median(ours)
        line += f"; stock {spread(stock)}; {ratio:.1f} times below"
    print(line, flush=True)
