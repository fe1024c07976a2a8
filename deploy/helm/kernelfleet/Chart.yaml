apiVersion: v2
name: kernelfleet
description: Measures GPU kernels on idle GPUs, and trains the weights that pick among them
type: application
version: 0.1.0
appVersion: "0.1.0"
# CronJob's timeZone is stable from here on.
kubeVersion: ">=1.27.0-0"
keywords: [gpu, cuda, autotuning]
