from zoo import data


def fit_inputs(dataset, scale):
    return data.fit_inputs(dataset, scale)[0]
