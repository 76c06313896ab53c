_target_: cl_runner.models.Transformer
name: transformer
checkpoint: sentence-transformers/all-MiniLM-L6-v2 # a name on the Hugging Face Hub, or a folder
pretrained: true # false takes the architecture and the tokenizer alone
lora_rank: null # null trains all weights
lora_layers: null # ends of layers' names, as in [query,value]; null: all linear layers
