"""What pytest and the command share: the options, the ledger of checks, and the audit."""
