"""This package runs models on Arm's build of TFLite Micro, CMSIS-NN and the Ethos-U driver, under
QEMU."""
