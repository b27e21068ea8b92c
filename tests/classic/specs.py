"""Classic models for the tests, written straight into Apple's protobuf classes."""

import numpy as np

from offchip.formats.coreml.proto import schema

DOUBLE, INTEGER, STRING = {"doubleType": {}}, {"int64Type": {}}, {"stringType": {}}
BY_STRING = {"dictionaryType": {"stringKeyType": {}}}
BY_INTEGER = {"dictionaryType": {"int64KeyType": {}}}
STRINGS = {"sequenceType": {"stringType": {}, "sizeRange": {"upperBound": -1}}}
INTEGERS = {"sequenceType": {"int64Type": {}, "sizeRange": {"upperBound": -1}}}
AT_MOST, BELOW, AT_LEAST, ABOVE, EQUAL, UNEQUAL, LEAF = range(7)


def array(*shape, dtype="DOUBLE"):
    return {"multiArrayType": {"shape": shape, "dataType": dtype}}


def optional(feature):
    return {**feature, "isOptional": True}


def model(kind, inputs, outputs, **fields):
    def described(features):
        return [{"name": name, "type": type} for name, type in features.items()]

    description = {"input": described(inputs), "output": described(outputs)}
    if "label" in outputs:
        description["predictedFeatureName"] = "label"
    return schema("Model").Model(specificationVersion=4, description=description, **{kind: fields})


def pipeline(inputs, outputs, *stages):
    return model("pipeline", inputs, outputs, models=stages)


def classes(labels):
    """The outputs of a classifier, and its field of labels."""
    if isinstance(labels[0], str):
        return {"label": STRING, "p": BY_STRING}, {"stringClassLabels": {"vector": labels}}
    return {"label": INTEGER, "p": BY_INTEGER}, {"int64ClassLabels": {"vector": labels}}


def regressor(inputs, weights, offset=0.0, **fields):
    rows = [{"value": weights}]
    return model("glmRegressor", inputs, {"y": DOUBLE}, weights=rows, offset=[offset], **fields)


def linear_classifier(inputs, weights, offset, labels, **fields):
    outputs, listed = classes(labels)
    rows = [{"value": row} for row in weights]
    return model("glmClassifier", inputs, outputs, weights=rows, offset=offset, **listed, **fields)


def one_hot(name, categories, strict=False):
    is_text = isinstance(categories[0], str)
    return model(
        "oneHotEncoder",
        {name: STRING if is_text else INTEGER},
        {f"{name}_hot": array(len(categories))},
        handleUnknown="ErrorOnUnknown" if strict else "IgnoreUnknown",
        **{"stringCategories" if is_text else "int64Categories": {"vector": categories}},
    )


def houses(strict=False):
    """y = 2 * area + 10 * rooms + a price for the city."""
    inputs = {"area": DOUBLE, "rooms": INTEGER, "city": STRING}
    joined = {"area": DOUBLE, "rooms": INTEGER, "city_hot": array(4)}
    columns = [{"inputColumn": n, "inputDimensions": 4 if "hot" in n else 1} for n in joined]
    return pipeline(
        inputs,
        {"y": DOUBLE},
        one_hot("city", ["Oslo", "Zürich", "NA", "007"], strict),
        model("featureVectorizer", joined, {"all": array(6)}, inputList=columns),
        regressor({"all": array(6)}, [2, 10, 100, 200, 300, 400]),
    )


def reviews():
    """The logit of "good" is the count of great, less twice that of awful."""
    keys = {"vector": ["great", "awful", "plot"]}
    last = linear_classifier({"counts": array(3)}, [[1, -2, 0]], [0], ["bad", "good"])
    first = model("dictVectorizer", {"words": BY_STRING}, {"counts": array(3)}, stringToIndex=keys)
    return pipeline({"words": BY_STRING}, classes(["bad"])[0], first, last)


def nodes_of(trees):
    """A tree is a leaf, {dimension: value}, or (feature, test, threshold, missing, true, false)."""
    nodes = []

    def add(tree, part):
        node = {"treeId": tree, "nodeId": len(nodes), "nodeBehavior": LEAF}
        nodes.append(node)
        if isinstance(part, dict):
            terms = [{"evaluationIndex": i, "evaluationValue": x} for i, x in part.items()]
            node["evaluationInfo"] = terms
        else:
            names = "branchFeatureIndex", "nodeBehavior", "branchFeatureValue"
            node |= dict(zip((*names, "missingValueTracksTrueChild"), part, strict=False))
            node["trueChildNodeId"], node["falseChildNodeId"] = (add(tree, x) for x in part[4:])
        return node["nodeId"]

    for number, tree in enumerate(trees):
        add(number, tree)
    return nodes


def forest(trees, base, width, labels=None, **fields):
    ensemble = {"nodes": nodes_of(trees), "numPredictionDimensions": len(base)}
    fields["treeEnsemble"] = {**ensemble, "basePredictionValue": base}
    if labels is None:
        outputs = {"y": array(len(base))}
        return model("treeEnsembleRegressor", {"x": array(width)}, outputs, **fields)
    outputs, listed = classes(labels)
    return model("treeEnsembleClassifier", {"x": array(width)}, outputs, **listed, **fields)


def walked(trees, base, x):
    """The sums that TreeEnsemble.proto describes."""
    tests = np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal
    sums = np.array(base, float)
    for part in trees:
        while not isinstance(part, dict):
            feature, test, threshold, missing, if_true, if_false = part
            holds = missing if np.isnan(x[feature]) else tests[test](x[feature], threshold)
            part = if_true if holds else if_false
        for dimension, value in part.items():
            sums[dimension] += value
    return sums


def neighbours(samples, labels, count, weighted=False, **fields):
    outputs, listed = classes(labels)
    index = {"numberOfDimensions": len(samples[0]), "linearIndex": {}}
    index["floatSamples"] = [{"vector": sample} for sample in samples]
    return model(
        "kNearestNeighborsClassifier",
        {"x": array(len(samples[0]), dtype="FLOAT32")},
        outputs,
        nearestNeighborsIndex=index,
        numberOfNeighbors={"defaultValue": count},
        **{"inverseDistanceWeighting" if weighted else "uniformWeighting": {}},
        **listed,
        **fields,
    )


def support_vectors(labels=(5, 7, 9), calibrated=True):
    """Three classes with a support vector each, at the corners of a triangle."""
    outputs, listed = classes(labels)
    return model(
        "supportVectorClassifier",
        {"x": array(2)},
        outputs if calibrated else {"label": outputs["label"]},
        kernel={"rbfKernel": {"gamma": 0.5}},
        numberOfSupportVectorsPerClass=[1, 1, 1],
        denseSupportVectors={"vectors": [{"values": v} for v in ([0, 0], [2, 0], [0, 2])]},
        coefficients=[{"alpha": [1, -1, -1]}, {"alpha": [1, 1, -1]}],
        rho=[0, 0, 0],
        **({"probA": [-3] * 3, "probB": [0] * 3} if calibrated else {}),
        **listed,
    )


def mapping(source, target, table, **fields):
    kind = "stringToInt64Map" if isinstance(next(iter(table)), str) else "int64ToStringMap"
    fields[kind] = {"map": table}
    return model("categoricalMapping", {"x": source}, {"y": target}, **fields)


def saved(spec, path):
    path.write_bytes(spec.SerializeToString())
    return path
