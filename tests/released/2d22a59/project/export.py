import torch
from executorch.exir import to_edge
from models import MLP
from passes import ReluToClamp


def export():
    edge = to_edge(torch.export.export(MLP(), (torch.ones(1, 4),)))
    return edge.transform([ReluToClamp(keep_meta=False)]).to_executorch()


if __name__ == "__main__":
    export()
