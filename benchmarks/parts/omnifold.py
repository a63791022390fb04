"""Whole unfoldings of the Z+jet events. Ours stop by their own rule; the peers follow arXiv:2105.09923."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from benchmarks import scores
from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.environments import Arrays, peer
from benchmarks.flops import network_flops
from benchmarks.inputs.jets import zjets
from benchmarks.processes import isolated
from benchmarks.rows import Cost, Row
from benchmarks.unfolding import Case, by_command, in_python
from jaxtpc import Particles, jet_observables
from jaxtpc.unfolding.inputs.encoding import Encoding
from jaxtpc.unfolding.inputs.study import Study
from jaxtpc.unfolding.omnifold.classifier import Classifier
from jaxtpc.unfolding.omnifold.presets import network_for
from jaxtpc.unfolding.samples import Sample

MULTIFOLD, EXTRAPOLATED = "Keras, MultiFold", "Keras, PFN, extrapolated"
RECIPE = {"iterations": 5, "epochs": 20, "patience": 10, "batch": 500}
PFN_BATCH, VALIDATION = 10_000, 0.2


def rows(bench: Bench) -> Iterator[Row]:
    mlp = Case("`mlp`", zjets(bench), iterations=bench.pick(None, 1), versus=MULTIFOLD)
    pfn = replace(mlp, label="`pfn`", model="pfn", versus=EXTRAPOLATED)
    replicas = bench.pick(5, 2)
    with_replicas = replace(mlp, label=f"`mlp` and {replicas} replicas", bootstrap=replicas, again=False, versus=None)

    yield multifold(bench, mlp.study(), MULTIFOLD, "keras_multifold")
    yield multifold(bench, mlp.study(), "`omnifold`, MultiFold", "omnifold_multifold")
    yield from by_command(bench, mlp)
    yield from isolated(bench, in_python, mlp, with_replicas)
    padded, extrapolated = keras_pfn(bench, pfn.study())
    yield extrapolated
    yield from by_command(bench, pfn)
    yield from isolated(bench, in_python, replace(pfn, again=False))
    yield padded
    yield from isolated(bench, packed_epoch, pfn, padded.name)
    yield from isolated(bench, observables)


def multifold(bench: Bench, study: Study, peer_name: str, script: str) -> Row:
    levels = {"data": (study.data, study.mc.sim), "sim": (study.mc.sim,) * 2, "gen": (study.mc.gen,) * 2}
    inputs = {
        name: ((sample.features - like.features.mean(axis=0)) / like.features.std(axis=0)).astype(np.float32)
        for name, (sample, like) in levels.items()
    }
    inputs |= RECIPE | bench.pick({}, {"iterations": 1, "epochs": 2})
    return peer(bench, peer_name, script, inputs, lambda found: {"accuracy": scores.delta(study, found["weights"])})


def keras_pfn(bench: Bench, study: Study) -> tuple[Row, Row]:
    """One timed batch of the particle level, and a run of as few epochs as the patience allows."""
    batch, epoch = bench.pick(PFN_BATCH, 100), []

    def one_batch(sample: Sample, jets: int) -> Row:
        def judge(found: Arrays) -> dict:
            epoch.append(jets / batch * ((1 - VALIDATION) * found["seconds"] + VALIDATION * found["evaluation"]))
            return {"events": batch}

        counts = sample.particles.counts
        used = np.arange(counts.max()) < counts[:batch, None]
        padded = np.zeros((*used.shape, 4), np.float32)
        padded[used] = sample.particles.values[: used.sum()] / [1, 1, 1, 2212]
        inputs = {"particles": padded, "features": sample.features[:batch, :3] / 100}
        return peer(bench, "Keras, training the paper's PFN, padded", "keras_pfn", inputs, judge)

    seen = one_batch(study.mc.sim, len(study.data) + len(study.mc.sim))
    made = one_batch(study.mc.gen, 2 * len(study.mc.gen))
    fault, seconds = seen.fault or made.fault, RECIPE["iterations"] * (RECIPE["patience"] + 1) * float(sum(epoch))
    return made, Row(EXTRAPOLATED, Cost(None if fault else seconds), peer=True, fault=fault)


def packed_epoch(bench: Bench, case: Case, versus: str) -> Iterator[Row]:
    """The paper's PFN, with its batch size, on the particle level."""
    gen = case.study().mc.gen
    order = np.random.default_rng(0).permutation(len(gen))
    classifier = Classifier.on(network_for("pfn", "paper"), "paper", Encoding.learn(gen)(gen), order)
    one_epoch = classifier.plan._replace(schedule=replace(classifier.plan.schedule, epochs=1), early_stopping=False)
    classifier, key, ones = replace(classifier, plan=one_epoch), jax.random.key(0), np.ones(classifier.rows, np.float32)
    start, fit = jax.jit(Classifier.init)(classifier, key), jax.jit(lambda *given: Classifier.fit(*given)[0].variables)
    variables, cost = measured(bench, lambda: fit(classifier, key, start, ones, ones, 2.0), again=False)
    flops = network_flops(variables["params"], gen)[1]
    yield Row("Training the same network, packed", cost, len(gen), versus=versus, flops=flops)


def observables(bench: Bench) -> Iterator[Row]:
    fields = dict(np.load(bench.reference("zjets/sm_0.npz")))
    particles = Particles.of(fields, "gen_")
    table, cost = measured(bench, lambda: jet_observables(particles, fields["gen_jet"], fields["gen_z"]))
    yield Row("`jet_observables`", cost, len(table))
