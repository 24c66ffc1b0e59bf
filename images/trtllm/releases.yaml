# What each version of TensorRT-LLM accepts, as changes to the one before. `null` takes an entry away.
#
# A model's entry gives its converter's `folder`, the arguments that it `always` takes, and those for each thing that
# it can do. A precision or KV cache that it lacks goes to the `quantizer`, if that knows the model. A script that
# `drops_scaling` leaves `rope_scaling` out of its checkpoint.

"0.8":
  converter: examples/{folder}/convert_checkpoint.py
  quantizer:
    script: examples/quantization/quantize.py
    always: &paths --model_dir {source} --output_dir {out} --dtype {dtype}
    fp16: --qformat full_prec
    bf16: --qformat full_prec
    int8-sq: --qformat int8_sq
    fp8: --qformat fp8
    int4-awq: --qformat int4_awq --awq_block_size {block}
    kv-int8: --kv_cache_dtype int8
    kv-fp8: --kv_cache_dtype fp8
    tp: --tp_size {tp}
    pp: --pp_size {pp}
    calibrated: --calib_size {passages}
    drops_scaling: true
  window_for_each_layer: false
  length: --max_output_len {output}
  smoothquant_dtypes: [fp16]
  traits: {linear rotary scaling: true, dynamic rotary scaling: true}
  models:
    LlamaForCausalLM: &llama
      <<: &complete
        always: *paths
        fp32: ""
        fp16: ""
        bf16: ""
        int8: --use_weight_only --weight_only_precision int8
        int4: --use_weight_only --weight_only_precision int4
        int8-sq: --smoothquant 0.5 --per_token --per_channel
        kv-int8: --int8_kv_cache
        tp: --tp_size {tp}
        pp: --pp_size {pp}
      folder: llama
      quantizer: true
      scaled: --rotary_scaling {scaling} {factor}  # it does not read `rope_scaling`
    MistralForCausalLM: *llama
  # A template's other keys name optional parameters, which are left out.
  templates:
    triton_max_batch_size: "{batch}"
    engine_dir: "{engine}"
    tokenizer_dir: "{tokenizer}"
    tokenizer_type: auto
    batching_strategy: inflight_fused_batching
    decoupled_mode: "false"
    accumulate_tokens: "false"
    exclude_input_in_output: "true"
    max_beam_width: "1"
    max_queue_delay_microseconds: "0"
    preprocessing_instance_count: "1"
    postprocessing_instance_count: "1"
    bls_instance_count: "{batch}"

"0.9":
  models:
    LlamaForCausalLM: {scaled: null}
    MistralForCausalLM: {scaled: null}
    GPT2LMHeadModel: {<<: *complete, folder: gpt, variant: --gpt_variant gpt2, pp: null, quantizer: true}
    GPTBigCodeForCausalLM: {<<: *complete, folder: gpt, variant: --gpt_variant starcoder, pp: null}
    # Phi's converter takes flags for weight-only types and parallelism that do not work for every Phi.
    PhiForCausalLM: &phi {folder: phi, always: *paths, fp32: "", fp16: "", bf16: ""}
  templates: {tokenizer_type: null, add_special_tokens: "true", tensorrt_llm_model_name: tensorrt_llm}

"0.10":
  models:
    GPT2LMHeadModel: {pp: "--pp_size {pp}"}
    GPTBigCodeForCausalLM: {pp: "--pp_size {pp}"}
    Starcoder2ForCausalLM: {<<: *complete, folder: gpt, variant: --gpt_variant starcoder2}
    Qwen2ForCausalLM: &qwen {<<: *complete, folder: qwen}
  templates: {triton_backend: tensorrtllm}

"0.11":
  quantizer: {drops_scaling: null}
  length: --max_seq_len {total}
  smoothquant_dtypes: [fp16, bf16]
  traits: {longrope rotary scaling: true, su rotary scaling: true}
  models:
    Qwen2ForCausalLM: {quantizer: true}  # before, it lost the rotary base
    Starcoder2ForCausalLM: {quantizer: true}
    Phi3ForCausalLM: {<<: *phi, quantizer: true}
  templates: {skip_special_tokens: "true"}

"0.12":
  traits: {llama3 rotary scaling: true, a head size of its own: true}
  models:
    # Gemma's converter is older, but needed Flax and JAX, which no Triton image has.
    GemmaForCausalLM:
      <<: &gemma
        folder: gemma
        always: --ckpt-type hf --model-dir {source} --output-model-dir {out} --dtype {dtype}
        fp32: ""
        fp16: ""
        bf16: ""
        int8: --use-weight-only-with-precision int8
        int4: --use-weight-only-with-precision int4
        tp: --world-size {tp}
        drops_scaling: true  # in the config class, which the quantizer uses too
      quantizer: true
    PhiForCausalLM: {tp: "--tp_size {tp}"}
  # Preprocessing looks this parameter up, and takes an empty one for none.
  templates: {max_queue_size: "0", visual_model_path: ""}

"0.13":
  window_for_each_layer: true
  models:
    Gemma2ForCausalLM: *gemma
    GPTBigCodeForCausalLM: {quantizer: true}

"0.15":
  models:
    Gemma2ForCausalLM: {quantizer: true}
  templates: {encoder_input_features_data_type: TYPE_FP16}

"0.17":
  templates: {logits_datatype: TYPE_FP32}

"0.19":
  traits: {partly rotary heads: true}
  models:
    Gemma3ForCausalLM: *gemma
  # The last three must be there too.
  templates:
    visual_model_path: null
    multimodal_model_path: ""
    guided_decoding_backend: ""
    xgrammar_tokenizer_info_path: ""

"0.20":
  converter: examples/models/core/{folder}/convert_checkpoint.py
  templates: {prompt_embedding_table_data_type: TYPE_FP16}

"1.0":
  models:
    Qwen3ForCausalLM: {<<: *qwen, quantizer: true}
