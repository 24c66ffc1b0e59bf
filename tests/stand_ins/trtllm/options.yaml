# The options of NVIDIA's programs, as changes from version to version, taken from their argument parsers and not from
# images/trtllm. `name` is a switch, `name=` takes a value, `name=,` two, `name=a|b` one of those, and `-name` is gone.
# Up to 0.15 they were read at each tag. Later ones are 0.15's with what was read on the main branch.
# Of trtllm-build's plugin options, only those for attention and GEMM are listed.

llama:
  "0.8": >-
    ammo_quant_ckpt_path= dataset-cache-dir= dense_context_fmha disable_weight_only_quant_plugin
    dtype=float32|bfloat16|float16 embedding_sharding_dim=0|1 enable_fp8 enable_pos_shift fp8_kv_cache group_size=
    hf_lora_dir= hidden_act= int8_kv_cache inter_size= load_by_shard load_model_on_cpu
    lora_target_modules=attn_qkv|attn_q|attn_k|attn_v|attn_dense|mlp_h_to_4h|mlp_gate|mlp_4h_to_h max_lora_rank=
    meta_ckpt_dir= model_dir= moe_num_experts= moe_renorm_mode= moe_top_k= moe_tp_mode= n_embd= n_head= n_kv_head=
    n_layer= n_positions= output_dir= per_channel per_group per_token pp_size= rms_norm_eps= rotary_base=
    rotary_scaling=, smoothquant= storage-type=fp32|fp16 tp_size= use_embedding_sharing use_parallel_embedding
    use_prompt_tuning use_weight_only vocab_size= weight_only_precision=int8|int4|int4_gptq workers=
  "0.9": >-
    save_config_only -dense_context_fmha -enable_fp8 -enable_pos_shift -fp8_kv_cache -hf_lora_dir -lora_target_modules
    -max_lora_rank -rotary_scaling -storage-type -use_prompt_tuning
  "0.10": >-
    calib_dataset= modelopt_quant_ckpt_path= -ammo_quant_ckpt_path
  "0.11": >-
    moe_ep_size= moe_tp_size= quant_ckpt_path= -dataset-cache-dir -modelopt_quant_ckpt_path -moe_tp_mode
  "0.12": >-
    ffn_dim_multiplier= fp8_kv_cache log_level= multiple_of= remove_duplicated_kv_heads use_fp8_rowwise
  "0.13": >-
    use_fp8 weight_only_precision=int8|int4|int4_gptq|int4_awq
  "0.14": >-
    calib_max_seq_length= calib_size=
  "0.15": >-
    dtype=auto|float16|bfloat16|float32 use_meta_fp8_rowwise_recipe use_qserve
    weight_only_precision=int8|int4|int8_gptq|int4_gptq|int4_awq
  "0.16": >-
    -use_embedding_sharing
  "0.20": >-
    cp_size= use_nvfp4

qwen:
  "0.9": >-
    dataset-cache-dir= disable_weight_only_quant_plugin dtype=float32|bfloat16|float16 embedding_sharding_dim=0|1
    group_size= hidden_act= int8_kv_cache inter_size= load_model_on_cpu model_dir= n_embd= n_head= n_kv_head= n_layer=
    n_positions= output_dir= per_channel per_group per_token pp_size= rms_norm_eps= rotary_base= rotary_scaling=,
    save_config_only smoothquant= tp_size= use_embedding_sharing use_parallel_embedding use_weight_only vocab_size=
    weight_only_precision=int8|int4|int4_gptq workers=
  "0.10": >-
    calib_dataset= qwen_type=qwen|qwen2
  "0.11": >-
    moe_ep_size= moe_tp_size= -hidden_act -inter_size -n_embd -n_head -n_kv_head -n_layer -n_positions -qwen_type
    -rms_norm_eps -rotary_base -rotary_scaling -save_config_only -vocab_size
  "0.12": >-
    -dataset-cache-dir
  "0.15": >-
    dtype=auto|float16|bfloat16|float32
  "0.16": >-
    -use_embedding_sharing
  "0.20": >-
    cp_size=

gemma:
  "0.9": >-
    ammo_quant_ckpt_path= calibrate_kv_cache ckpt-type=jax|keras|torch|hf dtype=float32|bfloat16|float16 enable_fp8
    fp8_kv_cache model-dir= output-model-dir= per_channel per_token tokenizer_dir=
    use-weight-only-with-precision=int8|int4|w4a8_awq|w4a16_awq use_smooth_quant use_smooth_quant_plugin= world-size=
  "0.10": >-
    calib_dataset= modelopt_quant_ckpt_path= -ammo_quant_ckpt_path
  "0.11": >-
    quant_ckpt_path= use-int8-weight-only-embedding -modelopt_quant_ckpt_path
  "0.12": >-
    ckpt-type= int8_kv_cache load_model_on_cpu smoothquant=
  "0.15": >-
    dtype=auto|float16|bfloat16|float32
  "0.20": >-
    model_dir= output_dir= use_weight_only weight_only_precision=int8|int4|w4a8_awq|w4a16_awq

phi:
  "0.8": >-
    dtype=float32|bfloat16|float16 embedding_sharding_dim=0|1 model_dir= output_dir= pp_size= tp_size=
    use_parallel_embedding workers=
  "0.9": >-
    -embedding_sharding_dim -pp_size -tp_size -use_parallel_embedding -workers
  "0.10": >-
    model_type=phi-2|Phi-3-mini-4k-instruct|Phi-3-mini-128k-instruct
  "0.11": >-
    pp_size= tp_size= use_weight_only weight_only_precision=int8|int4 workers= -model_type
  "0.14": >-
    moe_ep_size= moe_tp_size=
  "0.15": >-
    dtype=auto|float16|bfloat16|float32

gpt:
  "0.9": >-
    dataset_cache_dir= dtype=float32|bfloat16|float16 embedding_sharding_dim=0|1
    gpt_variant=gpt2|santacoder|starcoder|starcoder2 int8_kv_cache load_nemo_on_gpu log_level= model_dir=
    nemo_ckpt_path= output_dir= per_channel per_token pp_size= smoothquant= tp_size= use_embedding_sharing
    use_parallel_embedding use_weight_only weight_only_precision=int8|int4 workers=
  "0.10": >-
    calib_dataset= gpt_variant=gpt2|santacoder|starcoder|starcoder2|persimmon|kosmos-2 nemo_rename_key=
  "0.12": >-
    load_model_on_cpu -load_nemo_on_gpu
  "0.15": >-
    dtype=auto|float16|bfloat16|float32 gpt_variant=gpt2|santacoder|starcoder|starcoder2|persimmon|kosmos-2|nemotron
  "0.16": >-
    -use_embedding_sharing

quantize:
  "0.8": >-
    awq_block_size= batch_size= calib_size= device= dtype= kv_cache_dtype=int8|fp8 model_dir= output_dir= pp_size=
    qformat=fp8|int8_sq|int4_awq|w4a8_awq|int8_wo|int4_wo|full_prec tp_size=
  "0.9": >-
    max_seq_length= seed=
  "0.10": >-
    calib_dataset= calib_max_seq_length= calib_pp_size= calib_tp_size= decoder_type=gptnext|llama nemo_ckpt_path=
    tokenizer_max_seq_length= -device -max_seq_length
  "0.11": >-
    device=cuda|cpu max_draft_len= medusa_hidden_act= medusa_model_dir= num_medusa_heads= num_medusa_layers=
    quant_medusa_head
  "0.14": >-
    autoq_format= weight_compression=
  "0.15": >-
    auto_quantize_bits= dtype=auto|float16|bfloat16|float32 -weight_compression

build:
  "0.8": >-
    build_config= builder_opt= checkpoint_dir= context_fmha=enable|disable enable_debug_output gather_all_token_logits
    gather_context_logits gather_generation_logits gemm_plugin=float16|float32|bfloat16|disable
    gpt_attention_plugin=float16|float32|bfloat16|disable log_level= logits_dtype=float16|float32 max_batch_size=
    max_beam_width= max_input_len= max_multimodal_len= max_num_tokens= max_output_len= max_prompt_embedding_table_size=
    model_cls_file= model_cls_name= model_config= output_dir= profiling_verbosity=layer_names_only|detailed|none
    strongly_typed timing_cache= use_fused_mlp weight_only_precision=int8|int4 workers=
  "0.9": >-
    auto_parallel= cluster_key= gpus_per_node= input_timing_cache= lora_ckpt_source=hf|nemo lora_dir=
    lora_target_modules=attn_qkv|attn_q|attn_k|attn_v|attn_dense|mlp_h_to_4h|mlp_gate|mlp_4h_to_h max_draft_len=
    max_lora_rank= opt_num_tokens= output_timing_cache= pp_size= tp_size= weight_sparsity -timing_cache
  "0.10": >-
    dry_run lora_target_modules= max_encoder_input_len= speculative_decoding_mode=draft_tokens_external|medusa
    strip_plan visualize_network weight_streaming
  "0.11": >-
    gemm_plugin=auto|float16|float32|bfloat16|int32|disable
    gpt_attention_plugin=auto|float16|float32|bfloat16|int32|disable max_decoder_seq_len= max_seq_len=
    speculative_decoding_mode=draft_tokens_external|lookahead_decoding|medusa -strongly_typed -weight_only_precision
  "0.12": >-
    builder_force_num_profiles= fast_build
    speculative_decoding_mode=draft_tokens_external|lookahead_decoding|medusa|explicit_draft_tokens -max_output_len
    -pp_size -tp_size
  "0.13": >-
    builder_opt=0|1|2|3|4|5 kv_cache_type= paged_kv_cache= -use_fused_mlp
  "0.14": >-
    -builder_opt
  "0.15": >-
    monitor_memory speculative_decoding_mode=draft_tokens_external|lookahead_decoding|medusa|explicit_draft_tokens|eagle
    -builder_force_num_profiles
