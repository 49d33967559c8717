"""Small configurations of the architectures in transformers and diffusers. Reading them imports neither."""

from dataclasses import dataclass, field
from typing import Any

from runtime_tests.zoo.inputs import BATCH, Axis, Input


@dataclass(frozen=True)
class Architecture:
    """`options` go to the configuration, and `keywords` to every call."""

    class_name: str
    inputs: dict[str, Input]
    options: dict[str, Any]
    keywords: dict[str, Any] = field(default_factory=dict)
    library: str = "transformers"


def picture(height=(32, 64), width=(64, 96), channels=3) -> Input:
    return Input((BATCH, channels, Axis("height", *height), Axis("width", *width)))


def diffuser(class_name: str, inputs: dict[str, Input], **options) -> Architecture:
    return Architecture(class_name, inputs, options, library="diffusers")


def model(class_name: str, inputs: dict[str, Input], *shared: dict[str, Any], keywords=None, **options) -> Architecture:
    merged = {name: value for group in (*shared, options) for name, value in group.items()}
    return Architecture(class_name, inputs, merged, keywords or {})


# Sizes differ from each other, so that a mix-up of two axes shows.
VOCABULARY = 53
LENGTH, TARGET_LENGTH = Axis("length", 7, 19), Axis("target_length", 5, 11)
TOKENS = {"input_ids": Input((BATCH, LENGTH), "indices", VOCABULARY)}
TEXT = TOKENS | {"attention_mask": Input((BATCH, LENGTH), "mask")}
TARGET = {"decoder_input_ids": Input((BATCH, TARGET_LENGTH), "indices", VOCABULARY)}
TARGET_MASK = {"decoder_attention_mask": Input((BATCH, TARGET_LENGTH), "mask")}
IMAGE = {"pixel_values": picture()}
FIXED_IMAGE = {"pixel_values": Input((BATCH, 3, 40, 40))}
SOUND = {"input_values": Input((BATCH, Axis("samples", 410, 1030)))}
MONO = {"input_values": Input((BATCH, 1, Axis("samples", 96, 264)), bound=0.2)}
FRAMES = Axis("frames", 22, 50)
LATENTS = picture((8, 12), (16, 20), 4)
TIMESTEP = {"timestep": Input((BATCH,), "uniform", 20)}

WORDS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 44}
DECODER = ENCODER | WORDS | {"num_key_value_heads": 2}
PATCHES = ENCODER | {"image_size": 40, "patch_size": 8}
ENCODER_DECODER = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 44,
    "decoder_ffn_dim": 36,
}
WAVE_ENCODER = ENCODER | {
    "vocab_size": 29,
    "conv_dim": (16, 24),
    "conv_stride": (5, 4),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 6,
    "num_conv_pos_embedding_groups": 2,
}
RESNET = {"embedding_size": 16, "hidden_sizes": [24, 40], "depths": [1, 1]}
RESNET_BACKBONE = RESNET | {"model_type": "resnet", "layer_type": "basic", "out_indices": [1, 2]}
SHIFTED_WINDOWS = {"embed_dim": 24, "depths": [2], "num_heads": [3], "window_size": 4, "mlp_ratio": 1.5}
MIXED_STAGES = {
    "num_encoder_blocks": 2,
    "depths": [1, 1],
    "sr_ratios": [2, 1],
    "hidden_sizes": [16, 24],
    "patch_sizes": [7, 3],
    "strides": [4, 2],
    "num_attention_heads": [1, 2],
    "mlp_ratios": [3, 2],
    "decoder_hidden_size": 20,
}
DETECTOR = ENCODER_DECODER | {"backbone_config": RESNET_BACKBONE, "num_queries": 7, "num_labels": 5}
RESIZED_POSITIONS = {"interpolate_pos_encoding": True}

VISION = {
    "beit": model("BeitModel", FIXED_IMAGE, PATCHES, use_relative_position_bias=True),
    "bit": model("BitModel", IMAGE, RESNET, hidden_sizes=[32, 64], num_groups=4, global_padding="same"),
    "convnext": model("ConvNextModel", IMAGE, num_stages=2, hidden_sizes=[20, 28], depths=[1, 1]),
    "convnextv2": model("ConvNextV2Model", IMAGE, num_stages=2, hidden_sizes=[20, 28], depths=[1, 1]),
    "cvt": model("CvtModel", IMAGE, embed_dim=[16, 24], num_heads=[1, 3], depth=[1, 2], cls_token=[False, True]),
    "dinov2": model("Dinov2Model", IMAGE, PATCHES, use_swiglu_ffn=True),
    "efficientnet": model(
        "EfficientNetModel",
        IMAGE,
        width_coefficient=0.25,
        depth_coefficient=0.1,
        hidden_dim=320,
        kernel_sizes=[3, 5],
        in_channels=[32, 64],
        out_channels=[64, 96],
        strides=[1, 2],
        num_block_repeats=[1, 1],
        expand_ratios=[1, 3],
    ),
    "focalnet": model("FocalNetModel", IMAGE, embed_dim=20, depths=[1, 1], hidden_sizes=[20, 40], use_layerscale=True),
    "levit": model(
        "LevitModel",
        {"pixel_values": Input((BATCH, 3, 96, 96))},
        image_size=96,
        hidden_sizes=[16, 32, 48],
        num_attention_heads=[2, 2, 3],
        depths=[1, 0, 0],
        key_dim=[8, 8, 8],
    ),
    "mobilenet_v1": model("MobileNetV1Model", IMAGE, depth_multiplier=0.05),
    "mobilevit": model(
        "MobileViTModel",
        {"pixel_values": picture((64, 128), (128, 192))},
        hidden_sizes=[16, 20, 24],
        neck_hidden_sizes=[8, 12, 16, 20, 24, 28, 40],
        num_attention_heads=2,
    ),
    "poolformer": model("PoolFormerModel", IMAGE, num_encoder_blocks=2, hidden_sizes=[20, 28], depths=[1, 1]),
    "regnet": model("RegNetModel", IMAGE, RESNET, groups_width=8),
    "resnet": model("ResNetForImageClassification", IMAGE, RESNET, num_labels=7),
    "swiftformer": model("SwiftFormerModel", IMAGE, depths=[2, 1], embed_dims=[16, 28], downsamples=[True, True]),
    "swin": model("SwinModel", IMAGE, SHIFTED_WINDOWS, depths=[2, 1], num_heads=[3, 2]),
    "swinv2": model("Swinv2Model", IMAGE, SHIFTED_WINDOWS),
    "timesformer": model(
        "TimesformerModel",
        {"pixel_values": Input((BATCH, 2, 3, 40, 40))},
        PATCHES,
        num_frames=2,
    ),
    "videomae": model("VideoMAEModel", {"pixel_values": Input((BATCH, 6, 3, 40, 40))}, PATCHES, num_frames=6),
    "vit": model("ViTModel", IMAGE, PATCHES, keywords=RESIZED_POSITIONS),
    "clip": model(
        "CLIPModel", TEXT | FIXED_IMAGE, text_config=ENCODER | WORDS, vision_config=PATCHES, projection_dim=20
    ),
    "siglip": model("SiglipVisionModel", FIXED_IMAGE, PATCHES),
}

DETECTION = {
    "detr": model("DetrForObjectDetection", IMAGE, DETECTOR),
    "deformable_detr": model(
        "DeformableDetrForObjectDetection",
        IMAGE,
        DETECTOR,
        num_feature_levels=2,
        decoder_layers=2,
        disable_custom_kernels=True,
    ),
    "owlvit": model(
        "OwlViTForObjectDetection",
        TEXT | FIXED_IMAGE,
        text_config=ENCODER | WORDS | {"max_position_embeddings": 24},
        vision_config=PATCHES,
        projection_dim=32,
    ),
    "rt_detr": model(
        "RTDetrForObjectDetection",
        IMAGE,
        DETECTOR,
        encoder_in_channels=[24, 40],
        feat_strides=[4, 8],
        encoder_hidden_dim=32,
        encode_proj_layers=[1],
        decoder_in_channels=[32, 32],
        num_feature_levels=2,
    ),
    "yolos": model("YolosForObjectDetection", IMAGE, PATCHES, image_size=[40, 56], num_detection_tokens=7),
}

DENSE_PREDICTION = {
    "depth_anything": model(
        "DepthAnythingForDepthEstimation",
        IMAGE,
        backbone_config=PATCHES
        | {"model_type": "dinov2", "num_hidden_layers": 2, "out_indices": [1, 2], "reshape_hidden_states": False},
        patch_size=8,
        reassemble_hidden_size=32,
        reassemble_factors=[2, 0.5],
        neck_hidden_sizes=[16, 24],
        fusion_hidden_size=20,
        head_hidden_size=12,
    ),
    "glpn": model("GLPNForDepthEstimation", IMAGE, MIXED_STAGES),
    "mobilenet_v2_deeplab": model(
        "MobileNetV2ForSemanticSegmentation",
        IMAGE,
        depth_multiplier=0.15,
        output_stride=8,
        finegrained_output=False,
        num_labels=5,
    ),
    "sam_encoder": model(
        "SamVisionModel",
        FIXED_IMAGE,
        PATCHES,
        num_hidden_layers=2,
        global_attn_indexes=[1],
        window_size=3,
        output_channels=20,
        mlp_dim=44,
    ),
    "segformer": model("SegformerForSemanticSegmentation", IMAGE, MIXED_STAGES, num_labels=5),
    "swin2sr": model("Swin2SRForImageSuperResolution", {"pixel_values": picture((8, 12), (16, 20))}, SHIFTED_WINDOWS),
    # Its adaptive pooling can be exported for a fixed height and width only.
    "upernet": model(
        "UperNetForSemanticSegmentation",
        {"pixel_values": Input((BATCH, 3, 48, 96))},
        backbone_config=RESNET_BACKBONE,
        hidden_size=20,
        pool_scales=[1, 2, 3],
        use_auxiliary_head=False,
        num_labels=5,
    ),
}

AUDIO = {
    "ast": model("ASTModel", {"input_values": Input((BATCH, 46, 36))}, ENCODER, max_length=46, num_mel_bins=36),
    "dac": model(
        "DacModel",
        MONO,
        encoder_hidden_size=6,
        downsampling_ratios=[2, 4],
        decoder_hidden_size=48,
        n_codebooks=2,
        codebook_size=16,
        codebook_dim=5,
    ),
    "encodec": model(
        "EncodecModel",
        MONO,
        hidden_size=20,
        num_filters=6,
        upsampling_ratios=[4, 2],
        codebook_size=16,
        num_lstm_layers=1,
        target_bandwidths=[24.0],
    ),
    "hifigan": model(
        "SpeechT5HifiGan",
        {"spectrogram": Input((BATCH, FRAMES, 20))},
        model_in_dim=20,
        upsample_initial_channel=32,
        upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4],
        resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3]],
    ),
    "sew": model("SEWModel", SOUND, WAVE_ENCODER),
    "wav2vec2": model("Wav2Vec2ForCTC", SOUND, WAVE_ENCODER),
    "wav2vec2_bert": model(
        "Wav2Vec2BertModel",
        {"input_features": Input((BATCH, FRAMES, 20))},
        ENCODER,
        feature_projection_input_dim=20,
        conv_depthwise_kernel_size=5,
    ),
    "wav2vec2_conformer": model("Wav2Vec2ConformerModel", SOUND, WAVE_ENCODER, conv_depthwise_kernel_size=5),
    "wavlm": model("WavLMModel", SOUND, WAVE_ENCODER, num_buckets=20, max_bucket_distance=40),
}

LANGUAGE = {
    "albert": model("AlbertModel", TEXT, ENCODER, WORDS, embedding_size=20, num_hidden_layers=2),
    "bert": model("BertForMaskedLM", TEXT, ENCODER, WORDS),
    "bloom": model("BloomForCausalLM", TEXT, WORDS, hidden_size=36, n_layer=1, n_head=3),
    "convbert": model("ConvBertModel", TEXT, ENCODER, WORDS, embedding_size=20, conv_kernel_size=5),
    "deberta_v2": model(
        "DebertaV2Model",
        TEXT,
        ENCODER,
        WORDS,
        relative_attention=True,
        position_buckets=10,
        pos_att_type=["p2c", "c2p"],
    ),
    "falcon": model("FalconForCausalLM", TEXT, WORDS, hidden_size=32, num_hidden_layers=1, num_attention_heads=4),
    "gemma2": model("Gemma2ForCausalLM", TEXT, DECODER, head_dim=12, sliding_window=6, query_pre_attn_scalar=12),
    "gpt2": model("GPT2LMHeadModel", TEXT, WORDS, n_embd=36, n_layer=1, n_head=3),
    "gptj": model("GPTJForCausalLM", TEXT, WORDS, n_embd=36, n_layer=1, n_head=3, rotary_dim=8, n_positions=40),
    "lfm2": model("Lfm2ForCausalLM", TEXT, DECODER, num_hidden_layers=2, layer_types=["conv", "full_attention"]),
    "llama": model("LlamaForCausalLM", TEXT, DECODER),
    # Its scan is a Python loop, which an export unrolls.
    "mamba": model(
        "MambaForCausalLM",
        {"input_ids": Input((BATCH, 7), "indices", VOCABULARY)},
        WORDS,
        hidden_size=20,
        state_size=6,
        num_hidden_layers=1,
    ),
    "mixtral": model("MixtralForCausalLM", TEXT, DECODER, num_local_experts=5, experts_implementation="batched_mm"),
    "mobilebert": model(
        "MobileBertModel",
        TEXT,
        ENCODER,
        WORDS,
        embedding_size=20,
        intra_bottleneck_size=24,
        num_feedforward_networks=2,
    ),
    "modernbert": model("ModernBertModel", TEXT, ENCODER, WORDS, num_hidden_layers=2, local_attention=6),
    "mpnet": model("MPNetModel", TEXT, ENCODER, WORDS),
    "roformer": model("RoFormerModel", TEXT, ENCODER, WORDS, max_position_embeddings=40),
    "squeezebert": model("SqueezeBertModel", TEXT, ENCODER, WORDS, embedding_size=32),
    "xlnet": model("XLNetModel", TEXT, WORDS, d_model=32, n_layer=1, n_head=4, d_head=8, d_inner=44),
}

SEQUENCE_TO_SEQUENCE = {
    "bart": model("BartForConditionalGeneration", TEXT | TARGET, ENCODER_DECODER, WORDS),
    "m2m100": model("M2M100Model", TEXT | TARGET, ENCODER_DECODER, WORDS),
    "speech_to_text": model(
        "Speech2TextModel",
        {"input_features": Input((BATCH, FRAMES, 20))} | TARGET,
        ENCODER_DECODER,
        WORDS,
        input_feat_per_channel=20,
        conv_channels=48,
        max_source_positions=60,
    ),
    "t5": model(
        "T5ForConditionalGeneration", TEXT | TARGET, WORDS, d_model=32, d_kv=6, d_ff=44, num_layers=1, num_heads=4
    ),
    # Without a mask it looks for packed sequences with `diff`, which TorchScript cannot export.
    "whisper": model(
        "WhisperForConditionalGeneration",
        {"input_features": Input((BATCH, 20, 50))} | TARGET | TARGET_MASK,
        ENCODER_DECODER,
        WORDS,
        num_mel_bins=20,
        max_source_positions=25,
    ),
}

GROUP_NORMS = {"block_out_channels": (16, 24), "layers_per_block": 1, "norm_num_groups": 4}
DIFFUSION = {
    "unet": diffuser(
        "UNet2DModel",
        {"sample": LATENTS} | TIMESTEP,
        **GROUP_NORMS,
        in_channels=4,
        out_channels=5,
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
    ),
    "conditional_unet": diffuser(
        "UNet2DConditionModel",
        {"sample": LATENTS, **TIMESTEP, "encoder_hidden_states": Input((BATCH, LENGTH, 28))},
        **GROUP_NORMS,
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        cross_attention_dim=28,
        attention_head_dim=2,
    ),
    "autoencoder_kl": diffuser(
        "AutoencoderKL",
        {"sample": picture((8, 12), (16, 20))},
        **GROUP_NORMS,
        mid_block_add_attention=False,
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    ),
    "autoencoder_tiny": diffuser(
        "AutoencoderTiny",
        {"sample": picture((8, 12), (16, 20))},
        encoder_block_out_channels=(16, 16),
        decoder_block_out_channels=(20, 20),
        num_encoder_blocks=(1, 1),
        num_decoder_blocks=(1, 1),
    ),
    "dit": diffuser(
        "DiTTransformer2DModel",
        {"hidden_states": Input((BATCH, 4, 10, 10)), **TIMESTEP, "class_labels": Input((BATCH,), "indices", 9)},
        num_attention_heads=3,
        attention_head_dim=12,
        num_layers=1,
        sample_size=10,
        num_embeds_ada_norm=9,
    ),
}

ARCHITECTURES = VISION | DETECTION | DENSE_PREDICTION | AUDIO | LANGUAGE | SEQUENCE_TO_SEQUENCE | DIFFUSION
