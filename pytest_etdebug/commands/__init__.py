"""The work behind the etdebug command. Each function returns an exit status."""
