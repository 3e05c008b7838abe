"""python save_model.py FOLDER: a SavedModel of 128 MiB, in variables of 1 MiB."""

import sys

import tensorflow

model = tensorflow.Module()
model.layers = [tensorflow.Variable(tensorflow.random.normal([512, 512])) for _ in range(128)]
tensorflow.saved_model.save(model, sys.argv[1])
