"""Watches ExecuTorch's lowering functions run, and records what each pass and stage did to the graph."""
