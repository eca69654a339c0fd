# The thesis's bias analysis (its section 7.4): VGG16's second and fifth pooling layers, on FairFace's attributes.
model: vgg16
layers: [net.features.9, net.features.30]
columns: [race, gender, age]
examples_per_group: 500
