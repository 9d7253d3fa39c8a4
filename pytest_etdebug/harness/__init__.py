"""What pytest and the command share: the options, the audit, and the ledger of checks."""
