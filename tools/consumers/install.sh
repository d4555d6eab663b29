#!/bin/sh
# Installs the real consumers, each in its own environment: install.sh FOLDER
# Needs python3.7, python3.8, python3.11 and npm on the PATH. What is there already is kept.
set -eu
folder=$1

# environment NAME PYTHON 'PACKAGES' ['PACKAGES WITHOUT THEIR DEPENDENCIES']
environment() {
    [ -e "$folder/$1/installed" ] && return
    echo "installing $1"
    "python$2" -m venv "$folder/$1"
    pip="$folder/$1/bin/python -m pip install --quiet --no-compile --disable-pip-version-check"
    $pip --upgrade pip
    $pip $3
    [ -z "${4-}" ] || $pip --no-deps $4
    touch "$folder/$1/installed"
}

environment tf1.15 3.7 'tensorflow-cpu==1.15.0 protobuf<3.21 numpy<1.19'
environment onnx 3.11 'tensorflow-cpu==2.15.1 onnx==1.16.2 onnxruntime==1.18.1 requests' \
    'tf2onnx==1.16.1'
environment tfjs 3.11 'tensorflow-cpu==2.15.1 importlib_resources' \
    'tensorflowjs==4.22.0 tf_keras==2.15.1 tensorflow-hub==0.16.1'
[ -e "$folder/tfjs/node_modules" ] ||
    npm install --silent --no-package-lock --prefix "$folder/tfjs" @tensorflow/tfjs@4.22.0
environment opencv 3.11 'opencv-python-headless==4.12.0.88'
environment tf2.4 3.8 'tensorflow-cpu==2.4.4 protobuf<3.21'
environment tf2.13 3.11 'tensorflow-cpu==2.13.1'
environment tf2.15 3.11 'tensorflow-cpu==2.15.1'
environment tf2.19 3.11 'tensorflow-cpu==2.19.1'
