"""Run by a peer's interpreter: `peer_results.py SIDE INPUT.npy F OUTPUT.npz`."""

import sys
import types

import numpy as np


def byzfl_results(x, f):
    sys.modules["byzfl.benchmark"] = types.ModuleType("byzfl.benchmark")
    import byzfl

    rules = {
        "mean": byzfl.Average(),
        "median": byzfl.Median(),
        "trimmed-mean": byzfl.TrMean(f),
        "meamed": byzfl.Meamed(f),
        "geometric-median": byzfl.GeometricMedian(nu=1e-12, T=1000),
        "centered-clipping": byzfl.CenteredClipping(L=2, tau=3.0),
        # It scores over n − f − 1 neighbours.
        "krum": byzfl.Krum(f + 1),
        "mda": byzfl.MDA(f),
        "monna": byzfl.MoNNA(f, idx=2),
        "alie": byzfl.ALittleIsEnough(tau=-1.5),
        "ipm": byzfl.InnerProductManipulation(tau=0.1),
    }
    stages = {"nnm": byzfl.NNM(f), "arc": byzfl.ARC(f), "clip": byzfl.Clipping(c=3.0)}
    return {name: rule(x.copy()) for name, rule in rules.items()} | {
        name: rules["trimmed-mean"](stage(x.copy())) for name, stage in stages.items()
    }


def byzpy_results(x, f):
    import torch
    from byzpy import pre_aggregators
    from byzpy.aggregators import coordinate_wise, geometric_wise, norm_wise

    rules = {
        "median": coordinate_wise.CoordinateWiseMedian(),
        "trimmed-mean": coordinate_wise.CoordinateWiseTrimmedMean(f),
        "meamed": coordinate_wise.MeanOfMedians(f),
        "geometric-median": geometric_wise.GeometricMedian(tol=1e-13, max_iter=1000),
        "centered-clipping": norm_wise.CenteredClipping(c_tau=3.0, M=2, init="zero"),
        # It scores over n − f − 1 neighbours.
        "krum": geometric_wise.Krum(f + 1),
        "mda": geometric_wise.MinimumDiameterAveraging(f),
        "smea": geometric_wise.SMEA(f),
        "monna": geometric_wise.MoNNA(f, reference_index=2),
        "cge": norm_wise.ComparativeGradientElimination(f),
    }
    stages = {
        "nnm": pre_aggregators.NearestNeighborMixing(f),
        "arc": pre_aggregators.ARC(f),
        "clip": pre_aggregators.Clipping(3.0),
    }
    return {name: rule.aggregate(list(torch.tensor(x))) for name, rule in rules.items()} | {
        name: rules["trimmed-mean"].aggregate(stage.pre_aggregate(list(torch.tensor(x))))
        for name, stage in stages.items()
    }


def flower_results(x, f):
    from flwr.server.strategy import aggregate as flower

    results = [([row], 1) for row in x]
    layers = {
        "mean": flower.aggregate(results),
        "median": flower.aggregate_median(results),
        "trimmed-mean": flower.aggregate_trimmed_avg(results, (f + 0.5) / len(x)),
        "krum": flower.aggregate_krum(results, f, 0),
        "multi-krum": flower.aggregate_krum(results, f, len(x) - f),
        "bulyan": flower.aggregate_bulyan(list(results), f, flower.aggregate_krum, to_keep=0),
    }
    return {name: layer for name, (layer,) in layers.items()}


if __name__ == "__main__":
    side, source, f, target = sys.argv[1:]
    np.savez(target, **globals()[f"{side}_results"](np.load(source), int(f)))
