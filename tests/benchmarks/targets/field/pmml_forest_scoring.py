"""Reproduces iamDecode/sklearn-pmml-model#50."""

import time
from pathlib import Path

import numpy as np
from sklearn_pmml_model.ensemble import PMMLForestClassifier

rng = np.random.default_rng(0)
FEATURES = [f"x{i}" for i in range(6)]


def node_xml(depth, test="<True/>"):
    if depth == 0:
        good = int(rng.integers(1, 20))
        counts = f'<ScoreDistribution value="0" recordCount="{20 - good}"/>'
        counts += f'<ScoreDistribution value="1" recordCount="{good}"/>'
        return f'<Node score="{int(good > 10)}" recordCount="20">{test}{counts}</Node>'
    split = f'<SimplePredicate field="{rng.choice(FEATURES)}" value="{rng.random():.3f}" operator='
    children = node_xml(depth - 1, split + '"lessOrEqual"/>') + node_xml(depth - 1, split + '"greaterThan"/>')
    return f"<Node>{test}{children}</Node>"


def write_model(path):
    fields = "".join(f'<DataField name="{name}" optype="continuous" dataType="double"/>' for name in FEATURES)
    fields += '<DataField name="y" optype="categorical" dataType="integer"><Value value="0"/><Value value="1"/>'
    inputs = "".join(f'<MiningField name="{name}"/>' for name in FEATURES)
    schema = f'<MiningSchema><MiningField name="y" usageType="target"/>{inputs}</MiningSchema>'
    tree = '<TreeModel functionName="classification" splitCharacteristic="binarySplit">'
    trees = "".join(f"<Segment><True/>{tree}{schema}{node_xml(7)}</TreeModel></Segment>" for _ in range(20))
    Path(path).write_text(
        f'<PMML version="4.3"><DataDictionary>{fields}</DataField></DataDictionary>'
        f'<MiningModel functionName="classification">{schema}'
        f'<Segmentation multipleModelMethod="majorityVote">{trees}</Segmentation></MiningModel></PMML>'
    )


write_model("risk.pmml")
model = PMMLForestClassifier(pmml="risk.pmml", n_jobs=1)
approved = 0
for _ in range(2000):
    application = rng.random((1, len(FEATURES)))
    approved += model.predict_proba(application)[0, 1] > 0.5
    time.sleep(0.004)
print(approved, "approved")
