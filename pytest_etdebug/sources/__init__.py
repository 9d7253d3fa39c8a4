"""Where lowerings come from: fixture calls, case files, files made elsewhere and observed programs."""
