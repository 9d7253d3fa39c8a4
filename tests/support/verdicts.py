"""Reading a Run in tests."""


def rules(run, severity="error"):
    return {finding.rule for finding in run.findings if finding.severity == severity}


def errors(run):
    return [
        f"{finding.rule}: {finding.message}\n{finding.detail}"
        for finding in run.findings
        if finding.severity == "error"
    ]


def said(run, rule):
    return "\n".join(f"{finding.message}\n{finding.detail}" for finding in run.findings if finding.rule == rule)
