// The names that settings have in Hugging Face's Trainer, TRL, axolotl, torchtitan and Megatron-LM, and
// weft's answer to each.
#include <algorithm>
#include <cctype>

#include "base/strings.hpp"
#include "options/key_advice.hpp"

namespace weft::options {
namespace {

struct ForeignKeys {
  std::string_view names;  // With spaces between them, and * for any letters.
  std::string_view advice;
};

// The first row that has a name answers it.
// clang-format off
constexpr ForeignKeys kForeignKeys[] = {
    // The model
    {"model model_name model_name_or_path name_or_path pretrained_model_name_or_path base_model model_id model_path "
     "pretrained_checkpoint finetune init_from initial_load_path",
     "weft's key is model.from"},
    {"config_name base_model_config model_config config_path reinit_weights", "weft's key is model.config"},
    {"model_revision revision", "weft has no such key; give that revision's folder as model.from"},
    {"lora_dropout", "weft's key is lora.dropout"},
    {"rope_theta rope_scaling rotary_base max_position_embeddings *dropout router_aux_loss_coef moe_aux_loss_coeff "
     "model_init_kwargs config_overrides overrides_of_model_config",
     "weft takes that from the model's config.json, whose values model.override replaces, as in "
     "model.override.rope_theta = 1e6"},
    {"model_type vocab_size hidden_size ffn_hidden_size intermediate_size num_layers num_hidden_layers "
     "num_attention_heads num_key_value_heads num_query_groups group_query_attention kv_channels num_experts "
     "moe_router_topk swiglu normalization norm_epsilon position_embedding_type init_method_std disable_bias_linear "
     "untie_embeddings_and_output_weights tie_word_embeddings n_layer n_head n_embd",
     "weft takes the model's shape from a Hugging Face config.json; write one, and give it as model.config"},
    {"no_load_optim no_load_rng", "weft's key is model.carry"},

    // The data
    {"dataset datasets dataset_name dataset_path dataset_mixer data data_path data_dir data_files train_file train_files "
     "train_data train_dataset train_data_path pretraining_dataset dataset_train_split dataset_config*",
     "weft's key is data.train, which names files on this machine"},
    {"validation validation_file eval_file eval_data eval_dataset val val_data valid_data valid_data_path test_datasets "
     "test_data_path dataset_test_split do_eval",
     "weft's key is data.valid"},
    {"split val_set_size test_size val_size validation_split validation_split_percentage",
     "weft's key is data.valid_fraction, a share such as 0.05"},
    {"tokenizer_name tokenizer_name_or_path tokenizer_path tokenizer_model tokenizer_type tokenizer_config vocab_file merge_file "
     "hf_assets_path",
     "weft's key is data.tokenizer, which names a tokenizer.json or its folder"},
    {"template chat_template_path chat_template_jinja", "weft's key is data.chat_template"},
    {"max_length max_len max_seq_length max_seq_len seq_length sequence_len sequence_length block_size cutoff_len "
     "model_max_length *context_length encoder_seq_length",
     "weft's key is data.seq_len"},
    {"min_sample_len", "weft's key is data.min_length"},
    {"truncation truncation_mode excess_length_strategy", "weft's key is data.too_long"},
    {"dataset_text_field text_field text_column field field_* json_keys message_field_role message_field_content "
     "message_property_mappings",
     "weft's key is data.columns, as in data.columns.text = \"body\""},
    {"shuffle_* train_sampling_strategy", "weft's key is data.shuffle"},
    {"reset_attention_mask reset_position_ids", "weft's key is data.attention = \"document\""},
    {"iterations_to_skip", "weft's key is data.skip"},
    {"mock_data", "weft's key is data.train = \"synthetic\""},
    {"*packing* padding_free pad_to_* group_by_length length_column_name",
     "weft has no such key: it always packs its sequences, whose length is data.seq_len"},
    {"assistant_only_loss completion_only_loss train_on_* roles_to_train answer_only_loss",
     "weft has no such key: in a conversation only the answers are in the loss, and in a text everything is"},
    {"dataset_prepared_path data_cache_path cache_dir overwrite_cache",
     "weft has no such key; the variable WEFT_CACHE_DIR says where tokens are cached"},
    {"dataloader_* num_workers dataset_num_proc dataset_processes preprocessing_num_workers *streaming "
     "remove_unused_columns dataset_kwargs ignore_data_skip",
     "weft has no such key: it tokenizes once, on all cores, and then reads the tokens from disk"},
    {"eos_token pad_token eot_tokens", "weft has no such key; it takes special tokens from data.tokenizer"},
    {"special_tokens additional_special_tokens new_special_tokens", "weft's key is data.special_tokens, a list of the new ones"},

    // The run
    {"output_dir output out_dir save save_dir run_name logging_dir dump_folder", "weft's key is train.out"},
    {"resume resume_from_checkpoint auto_resume_from_checkpoints load overwrite_output_dir",
     "weft has no such key: a run always goes on from the newest checkpoint in train.out, and model.from starts a new "
     "one from another's"},
    {"max_steps num_steps train_steps total_steps train_iters max_iters", "weft's key is train.steps"},
    {"num_train_epochs num_epochs max_epochs n_epochs", "weft's key is train.epochs"},
    {"train_samples train_tokens max_tokens", "weft's key is train.tokens, which counts tokens"},
    {"global_batch_size batch_size train_batch_size total_batch_size batch num_tokens_per_train_step",
     "weft's key is train.global_batch, for a step over all ranks; train.micro_batch is for one pass on one rank"},
    {"per_device_*batch_size micro_batch_size train_micro_batch_size_per_gpu eval_batch_size auto_find_batch_size "
     "num_tokens_per_microbatch*",
     "weft's key is train.micro_batch, for one pass on one rank; train.global_batch is for a step over all ranks"},
    {"gradient_accumulation* grad_accum* num_microbatches",
     "weft has no such key: it accumulates passes of train.micro_batch until a step has train.global_batch"},
    {"bf16* fp16* fp8* float8* tf32 bfloat16 float16 float32 dtype torch_dtype mixed_precision*",
     "weft's key is train.precision: fp32, bf16, fp16 or fp8"},
    {"use_cpu no_cuda device_map", "weft's key is train.device"},
    {"gradient_checkpointing* activation_checkpointing checkpoint_activations selective_checkpointing recompute_* "
     "activation_remat",
     "weft's key is train.recompute: none, selective or full"},
    {"full_determinism deterministic_mode", "weft's key is train.deterministic"},
    {"data_seed random_seed", "weft's key is train.seed"},
    {"exit_interval", "weft's key is train.stop_after"},
    {"eval_steps eval_interval eval_strategy evaluation_strategy evals_per_epoch", "weft's key is train.eval_every, in steps"},
    {"eval_iters max_eval_samples", "weft's key is train.eval_windows"},
    {"ddp_timeout distributed_timeout_minutes", "weft's key is train.timeout_s, in seconds"},

    // The optimiser and the schedule
    {"learning_rate max_lr peak_lr", "weft's key is optimizer.lr"},
    {"adam_beta1", "weft's key is optimizer.beta1"},
    {"adam_beta2", "weft's key is optimizer.beta2"},
    {"betas", "weft's keys are optimizer.beta1 and optimizer.beta2"},
    {"adam_eps adam_epsilon epsilon", "weft's key is optimizer.eps"},
    {"max_grad_norm max_norm clip_grad grad_clip gradient_clipping", "weft's key is optimizer.clip_grad_norm"},
    {"optim optim_* optimizer", "weft's key is optimizer.kind: adamw or muon"},
    {"lr_groups embedding_lr* no_decay", "weft's key is optimizer.groups"},
    {"*offload*", "weft's key is optimizer.offload"},
    {"lr_scheduler lr_scheduler_type scheduler lr_decay_style lr_schedule decay_type", "weft's key is schedule.decay"},
    {"warmup warmup_iters lr_warmup_iters lr_warmup_steps num_warmup_steps", "weft's key is schedule.warmup_steps"},
    {"lr_warmup_fraction", "weft's key is schedule.warmup_ratio"},
    {"lr_warmup_samples", "weft's key is schedule.warmup_steps, which counts steps"},
    {"*min_lr_ratio min_lr_rate lr_scheduler_kwargs min_learning_rate", "weft's key is schedule.min_lr, the rate itself"},
    {"lr_wsd_decay_* num_decay_steps", "weft's key is schedule.decay_steps"},
    {"lr_decay_iters lr_decay_samples", "weft has no such key: schedule.decay spans train.steps"},
    {"loss_scale initial_loss_scale", "weft's key is loss_scale.init"},
    {"min_loss_scale", "weft's key is loss_scale.min"},
    {"loss_scale_window", "weft's key is loss_scale.interval"},

    // The layout
    {"tensor_model_parallel_size tensor_parallel* tp_size", "weft's key is parallel.tp"},
    {"cp_comm_type ulysses_size", "weft's key is parallel.ulysses"},
    {"sequence_parallel enable_sequence_parallel", "weft's key is parallel.tp_mode = \"reduce_scatter\"; parallel.sp, or parallel.cp, is context parallelism"},
    {"context_parallel* sequence_parallel_* cp_size", "weft's key is parallel.sp, also named parallel.cp"},
    {"num_layers_per_virtual_pipeline_stage num_virtual_stages_per_pipeline_rank virtual_pipeline_model_parallel_size",
     "weft's key is parallel.chunks, the stages on each rank"},
    {"pipeline_parallel_schedule", "weft's key is parallel.schedule"},
    {"pipeline_model_parallel_layout decoder_*_pipeline_num_layers", "weft's key is parallel.stage_layers"},
    {"pipeline_model_parallel_size pipeline_parallel* pp_size", "weft's key is parallel.pp"},
    {"expert_model_parallel_size expert_parallel* ep_size", "weft's key is parallel.ep"},
    {"data_parallel_size dp_size dp_replicate_size data_parallel_replicate_degree", "weft's key is parallel.dp"},
    {"dp_shard_size data_parallel_shard_degree num_distributed_optimizer_instances",
     "weft's key is parallel.zero_size, the ranks of one shard group"},
    {"deepspeed* fsdp* zero_stage zero_optimization use_distributed_optimizer use_torch_fsdp2 use_megatron_fsdp",
     "weft's key is parallel.zero: 1 shards the optimizer's state, 2 also gradients, 3 also weights"},
    {"parallelism_config accelerator_config", "weft's keys are parallel.tp and the others of [parallel]; weft plan chooses them"},
    {"overlap_grad_reduce overlap_param_gather tp_comm_overlap", "weft's key is parallel.overlap"},
    {"ddp_bucket_cap_mb ddp_bucket_size", "weft's key is parallel.bucket_mb"},
    {"ddp ddp_* local_rank world_size nproc_per_node num_processes num_gpus nnodes distributed_backend",
     "weft has no such key; its ranks come from the launcher, as in mpiexec -n 8 weft train"},

    // Saving and watching
    {"save_steps save_interval save_every saves_per_epoch", "weft's key is checkpoint.every, in steps"},
    {"save_strategy", "weft's keys are checkpoint.every, checkpoint.every_minutes and checkpoint.enabled"},
    {"save_total_limit keep_latest_k", "weft's key is checkpoint.keep"},
    {"save_retain_interval", "weft's key is checkpoint.keep_every"},
    {"save_only_model save_safetensors push_to_hub hub_*", "weft has no such key; weft export writes a Hugging Face model folder"},
    {"report_to use_tensorboard tensorboard_* wandb* use_wandb mlflow* comet* trackio* project",
     "weft has only monitor.tensorboard, monitor.webhook, and metrics.jsonl in the run folder"},
    {"logging_* log_* disable_tqdm include_num_input_tokens_seen skip_memory_metrics",
     "weft has no such key: metrics.jsonl gets every step, and monitor.detail_every adds to it"},
    {"profile profiler_*", "weft's key is monitor.trace"},

    // Tuning
    {"lora_r r", "weft's key is lora.rank"},
    {"lora_alpha", "weft's key is lora.alpha"},
    {"lora_target* target_modules", "weft's key is lora.targets"},
    {"lora_modules_to_save", "weft's key is lora.modules_to_save"},
    {"lora_model_dir", "weft's key is lora.from"},
    {"*use_rslora", "weft's key is lora.rslora"},
    {"*use_dora", "weft has no DoRA"},
    {"lora* qlora* *peft* adapter", "weft's keys are lora.rank and the others of [lora]"},
    {"unfrozen_parameters freeze*", "weft's key is train.freeze, with globs for what is frozen"},
    {"load_in_* *bnb_* quantization* qat gptq", "weft's key is model.quantize = \"nf4\", for frozen weights"},
    {"rl rl_* dpo*", "weft's keys are train.objective = \"dpo\" and dpo.beta"},
    {"load_best_model_at_end metric_for_best_model greater_is_better", "weft's key is checkpoint.keep_best"},
    {"eval_on_start", "weft's key is train.eval_at_start"},

    // What weft lacks
    {"kto* orpo* simpo* grpo* reward* loss_type label_smoothing* neftune*",
     "weft has no such thing; train.objective is the next token's cross entropy, or DPO"},
    {"early_stopping*", "weft has no such thing; checkpoint.keep_best keeps the step with the lowest validation loss"},
    {"attn_implementation *flash_att* sdp_attention xformers_attention flex_attention attention_backend torch_compile* "
     "*liger* use_kernels transformer_impl use_mcore_models *_fusion",
     "weft has no such key; it always uses its own fused kernels"},
    {"trust_remote_code use_cache do_train do_predict debug low_cpu_mem_usage torch_empty_cache_steps label_names "
     "average_tokens_across_devices prediction_loss_only eval_delay eval_do_concat_batches "
     "eval_use_gather_object eval_accumulation_steps include_for_metrics batch_eval_metrics save_on_each_node "
     "enable_jit_checkpoint restore_callback_states_from_checkpoint exit_signal_handler exit_duration_in_mins "
     "async_save ckpt_format accumulate_allreduce_grads_in_fp32 make_vocab_size_divisible_by rampup_batch_size "
     "eod_mask_loss",
     "weft has no such setting; leave it out"},
};
// clang-format on

std::string_view advice_on_name(const std::string& name) {
  for (const auto& [names, advice] : kForeignKeys) {
    for (size_t begin = 0, end = 0; begin < names.size(); begin = end + 1) {
      end = std::min(names.find(' ', begin), names.size());
      if (matches_glob(name, std::string(names.substr(begin, end - begin)))) return advice;
    }
  }
  return {};
}

}  // namespace

std::string_view advice_on_foreign_key(std::string_view key) {
  std::string name(key.substr(0, 200));
  for (char& letter : name)
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  // In [lora] or [deepspeed] it is the section that tells. These are weft's own, or say nothing.
  const std::string section = name.substr(0, name.find('.'));
  const bool tells = section != name && section != "model" && section != "data" && section != "optimizer" &&
                     section != "loss_scale";
  const std::string_view advice = advice_on_name(name.substr(name.rfind('.') + 1));
  if ((section.find("lora") != std::string::npos || section.starts_with("peft")) &&
      !contains(advice, "lora.") && !contains(advice, "DoRA"))
    return advice_on_name("lora");
  return advice.empty() && tells ? advice_on_name(section) : advice;
}

}  // namespace weft::options
