"""The known defects of ExecuTorch, one in each module: its id, its text, its prediction and its workaround."""
