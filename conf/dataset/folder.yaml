# Loads your own images from dataset.path, which has a folder for each class.

#   photos/cat/1.jpg     photos/train/cat/1.jpg
#   photos/dog/a.png     photos/test/cat/2.jpg
#
# Folders: val is used only if there is no test, or if test has no class folders. Tiny-ImageNet's
#   val_annotations.txt is read. Classes are sorted, numerically if all their names are numbers.
# Tasks: For scenario=domain_il, add a folder for each task: sketch/cat/1.png,
#   sketch/train/cat/1.png or train/sketch/cat/1.png. A scenario of your own reads such folders only
#   with dataset.task=folders.
# Files: PNG, JPEG, BMP, GIF, TIFF, WebP, PPM and PGM files count, at any depth in a class folder.
#   Hidden files are ignored, and others are skipped with a warning. A file of several frames is
#   refused.
# Colours: Images become RGB unless all training images are grey. Transparent pixels become white,
#   or black or grey if a training image would vanish on white.
# Bit depth: Images of more than 8 bits keep their precision. White is the top of the smallest range
#   of 8, 10, 12, 14 or 16 bits that holds the training images, unless you set dataset.white.
# Size: Images of one size keep it. Mixed sizes become squares of the median shorter side, up to
#   dataset.max_image_size. dataset.image_size overrides both. Resizing keeps the proportions, crops
#   nothing, and fills the rest with background. EXIF rotations are applied.
# Streaming: Images that would fill over a quarter of the memory as float32 stay on the disk. Each
#   of the job's `threads`, up to 8, then gets a process that decodes batches. The batches are the
#   same either way, but a damaged file is found only when its turn comes. A replay memory, and the
#   sample that a method takes after a task, are still held in memory, at 0.6 MB for each colour
#   image of 224 pixels. A method of your own streams only if the images cannot be held at all, or
#   with dataset.stream=true.
name: folder
