# The placeholders of NVIDIA's Triton templates, as changes from version to version: read at each tag of the backend up
# to 0.19, and then on TensorRT-LLM's main branch. `name` is a parameter, `key:name` one with another key, and `-name`
# is gone. `name!` stands outside the parameters. `name+` is a parameter whose absence stops the model from loading.

preprocessing:
  "0.8": triton_max_batch_size! preprocessing_instance_count! tokenizer_dir+ tokenizer_type+
  "0.9": add_special_tokens -tokenizer_type
  "0.12": gpt_model_path:engine_dir visual_model_path+
  "0.15": max_num_images
  "0.19": max_queue_delay_microseconds! max_queue_size! multimodal_model_path+ -visual_model_path
  "1.2": hf_model_path

postprocessing:
  "0.8": triton_max_batch_size! postprocessing_instance_count! tokenizer_dir+ tokenizer_type+
  "0.9": -tokenizer_type
  "0.11": skip_special_tokens

ensemble:
  "0.8": triton_max_batch_size!
  "0.17": logits_datatype!

tensorrt_llm_bls:
  "0.8": triton_max_batch_size! decoupled_mode! bls_instance_count! accumulate_tokens
  "0.9": tensorrt_llm_model_name tensorrt_llm_draft_model_name
  "0.13": multimodal_encoders_name
  "0.17": logits_datatype!
  "1.2": prompt_embedding_table_data_type!

tensorrt_llm:
  "0.8": >-
    triton_max_batch_size! decoupled_mode! max_queue_delay_microseconds! gpt_model_type:batching_strategy+
    gpt_model_path:engine_dir+ batch_scheduler_policy enable_chunked_context enable_kv_cache_reuse enable_trt_overlap
    exclude_input_in_output gpu_device_ids kv_cache_free_gpu_mem_fraction max_attention_window_size max_beam_width
    max_tokens_in_paged_kv_cache normalize_log_probs
  "0.9": >-
    decoding_mode lora_cache_gpu_memory_fraction lora_cache_host_memory_bytes lora_cache_max_adapter_size
    lora_cache_optimal_adapter_size medusa_choices
  "0.10": >-
    triton_backend! cancellation_check_period_ms gpu_weights_percent iter_stats_max_iterations
    kv_cache_host_memory_bytes kv_cache_onboard_blocks request_stats_max_iterations sink_token_length
    stats_check_period_ms
  "0.11": encoder_model_path:encoder_engine_dir
  "0.12": max_queue_size! enable_context_fmha_fp32_acc multi_block_mode
  "0.13": participant_ids
  "0.14": cross_kv_cache_fraction
  "0.15": encoder_input_features_data_type! cuda_graph_cache_size cuda_graph_mode speculative_decoding_fast_logits
  "0.16": eagle_choices
  "0.17": logits_datatype!
  "0.19": >-
    guided_decoding_backend+ xgrammar_tokenizer_info_path+ tokenizer_dir+ lookahead_ngram_size
    lookahead_verification_set_size lookahead_window_size lora_prefetch_dir num_nodes
  "1.2": prompt_embedding_table_data_type!
