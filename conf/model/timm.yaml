_target_: cl_runner.models.Timm
name: timm
checkpoint: timm/resnet18.a1_in1k # a name of timm's or of the Hugging Face Hub, or a folder
pretrained: true # false takes the architecture alone
image_size: null # the side that images are resized to; null: as they come, if the model allows
lora_rank: null # null trains all weights
lora_layers: null # ends of layers' names, as in [qkv]; null: all linear layers and convolutions
