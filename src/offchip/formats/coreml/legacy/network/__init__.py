"""neuralnetwork models: the kinds neuralNetwork, neuralNetworkClassifier and ...Regressor."""
