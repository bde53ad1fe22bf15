# Each family is a PaddleDetection configuration. `image_shape` is that of the saved input, where null is
# dynamic, and `batch` is 1 for the families that take one image at a time.
_parts:
  resnet: &resnet {depth: 18, variant: d, freeze_at: -1, freeze_norm: false}
  last_stages: &last_stages {<<: *resnet, return_idx: [1, 2, 3]}
  nms: &nms {name: MultiClassNMS, score_threshold: 0.05, nms_top_k: 200, keep_top_k: 20, nms_threshold: 0.5}
  proposals: &proposals {min_size: 0.0, nms_thresh: 0.7, pre_nms_top_n: 100, post_nms_top_n: 30}
  roi_align: &roi_align {resolution: 7, sampling_ratio: 0, aligned: true}
  rcnn_results: &rcnn_results {decode: RCNNBox, nms: *nms}
  rcnn: &rcnn {backbone: ResNet, neck: FPN, rpn_head: RPNHead, bbox_head: BBoxHead, bbox_post_process: BBoxPostProcess}
  masks: &masks {mask_head: MaskHead, mask_post_process: MaskPostProcess}
  two_stages: &two_stages
    ResNet: *resnet
    FPN: {out_channel: 16}
    RPNHead:
      anchor_generator:
        aspect_ratios: [0.5, 1.0, 2.0]
        anchor_sizes: [[32], [64], [128], [256], [512]]
        strides: [4, 8, 16, 32, 64]
      test_proposal: *proposals
    BBoxHead: {bbox_assigner: BBoxAssigner, head: TwoFCHead, roi_extractor: *roi_align}
    TwoFCHead: {out_channel: 32}
    BBoxPostProcess: *rcnn_results
    MaskHead: {head: MaskFeat, roi_extractor: {<<: *roi_align, resolution: 14}}
    MaskFeat: {num_convs: 1, out_channel: 16}
  five_levels: &five_levels
    {out_channel: 32, spatial_scales: [0.125, 0.0625, 0.03125], extra_stage: 2, has_extra_convs: true, use_c5: false}
  yolo: &yolo {neck: YOLOv3FPN, yolo_head: YOLOv3Head, post_process: BBoxPostProcess}

faster_rcnn_fpn:
  <<: *two_stages
  architecture: FasterRCNN
  FasterRCNN: *rcnn

faster_rcnn_c4:
  architecture: FasterRCNN
  FasterRCNN: {<<: *rcnn, neck: null}
  ResNet: {<<: *resnet, return_idx: [2], num_stages: 3}
  RPNHead:
    anchor_generator: {aspect_ratios: [0.5, 1.0, 2.0], anchor_sizes: [32, 64, 128], strides: [16]}
    test_proposal: *proposals
  BBoxHead: {bbox_assigner: BBoxAssigner, head: Res5Head, roi_extractor: *roi_align, with_pool: true}
  Res5Head: {depth: 18}
  BBoxPostProcess: *rcnn_results

mask_rcnn:
  <<: *two_stages
  architecture: MaskRCNN
  MaskRCNN: {<<: [*rcnn, *masks]}

cascade_mask_rcnn:
  <<: *two_stages
  architecture: CascadeRCNN
  batch: 1
  CascadeRCNN: {<<: [*rcnn, *masks], bbox_head: CascadeHead}
  CascadeHead: {bbox_assigner: BBoxAssigner, head: CascadeTwoFCHead, roi_extractor: *roi_align}
  CascadeTwoFCHead: {out_channel: 32}
  BBoxPostProcess: {decode: {name: RCNNBox, prior_box_var: [30.0, 30.0, 15.0, 15.0]}, nms: *nms}

yolov3:
  architecture: YOLOv3
  image_shape: [128, 128]
  YOLOv3: {<<: *yolo, backbone: MobileNet}
  MobileNet: {scale: 0.25}
  BBoxPostProcess: {decode: YOLOBox, nms: *nms}

ppyolo:
  architecture: YOLOv3
  image_shape: [128, 128]
  YOLOv3: {<<: *yolo, backbone: ResNet, neck: PPYOLOFPN}
  ResNet: {<<: *last_stages, dcn_v2_stages: [3]}
  PPYOLOFPN: {coord_conv: true, spp: true, conv_block_num: 0}
  YOLOv3Head: {iou_aware: true}
  BBoxPostProcess:
    decode: {name: YOLOBox, scale_x_y: 1.05}
    nms: {name: MatrixNMS, keep_top_k: 20, nms_top_k: 200, background_label: -1}

ppyoloe:
  architecture: YOLOv3
  image_shape: [128, 128]
  YOLOv3: {backbone: CSPResNet, neck: CustomCSPPAN, yolo_head: PPYOLOEHead, post_process: null}
  width_mult: 0.25
  depth_mult: 0.33
  eval_size: [128, 128]
  CSPResNet: {use_large_stem: true}
  CustomCSPPAN: {out_channels: [384, 192, 96], act: swish, spp: true}
  PPYOLOEHead: {nms: *nms}

yolox:
  architecture: YOLOX
  image_shape: [128, 128]
  width_mult: 0.25
  depth_mult: 0.33
  YOLOXHead: {assigner: SimOTAAssigner, nms: *nms}

ssd:
  architecture: SSD
  image_shape: [300, 300]
  SSD: {backbone: MobileNet, ssd_head: SSDHead, post_process: BBoxPostProcess}
  MobileNet: {with_extra_blocks: true, feature_maps: [11, 13, 14, 15, 16, 17]}
  BBoxPostProcess: {decode: SSDBox, nms: *nms}

picodet:
  architecture: PicoDet
  image_shape: [128, 128]
  PicoDet: {backbone: LCNet, neck: LCPAN, head: PicoHeadV2}
  LCNet: {scale: 0.35}
  LCPAN: {out_channels: 32, num_features: 4}
  PicoHeadV2:
    conv_feat: {name: PicoFeat, feat_in: 32, feat_out: 32, num_fpn_stride: 4, share_cls_reg: true, use_se: true}
    fpn_stride: [8, 16, 32, 64]
    feat_in_chan: 32
    reg_max: 7
    cell_offset: 0.5
    loss_class: VarifocalLoss
    nms: *nms

fcos:
  architecture: FCOS
  ResNet: *last_stages
  FPN: *five_levels
  FCOSHead: {fcos_feat: {name: FCOSFeat, feat_in: 32, feat_out: 256, num_convs: 1, norm_type: gn}, nms: *nms}

tood:
  architecture: TOOD
  batch: 1
  TOOD: {backbone: ResNet, neck: FPN, head: TOODHead}
  ResNet: *last_stages
  FPN: *five_levels
  TOODHead: {stacked_convs: 2, norm_groups: 4, nms: *nms}

retinanet_swin:
  architecture: RetinaNet
  image_shape: [128, 128]
  batch: 1
  RetinaNet: {backbone: SwinTransformer, neck: FPN, head: RetinaHead}
  SwinTransformer: {embed_dim: 16, depths: [2, 2, 2, 2], num_heads: [1, 2, 4, 8], out_indices: [1, 2, 3]}
  FPN: *five_levels
  RetinaHead:
    conv_feat: {name: RetinaFeat, feat_in: 32, feat_out: 32, num_convs: 1, norm_type: null}
    bbox_assigner: {name: MaxIoUAssigner, positive_overlap: 0.5, negative_overlap: 0.4}
    nms_pre: 100
    nms: *nms

ttfnet:
  architecture: TTFNet
  image_shape: [128, 128]
  batch: 1
  TTFNet: {backbone: ResNet}
  ResNet: *resnet
  TTFFPN: {planes: [32, 16, 16], shortcut_num: [1, 1, 1]}
  TTFHead: {hm_head_planes: 16, wh_head_planes: 16}
  BBoxPostProcess: {decode: {name: TTFBox, max_per_img: 20}}

solov2:
  architecture: SOLOv2
  batch: 1
  SOLOv2: {backbone: ResNet, neck: FPN, solov2_head: SOLOv2Head, mask_head: SOLOv2MaskHead}
  ResNet: *resnet
  FPN: {out_channel: 32}
  SOLOv2Head:
    in_channels: 32
    seg_feat_channels: 32
    stacked_convs: 1
    num_grids: [12, 10, 8, 6, 4]
    kernel_out_channels: 32
    mask_nms: {name: MaskMatrixNMS, pre_nms_top_n: 50, post_nms_top_n: 10}
  SOLOv2MaskHead: {in_channels: 32, mid_channels: 32, out_channels: 32}

detr:
  architecture: DETR
  batch: 1
  hidden_dim: 32
  DETR: {backbone: ResNet, transformer: DETRTransformer, detr_head: DETRHead}
  ResNet: {<<: *resnet, return_idx: [3]}
  DETRTransformer: {num_queries: 20, num_encoder_layers: 1, num_decoder_layers: 2, dim_feedforward: 64}
  DETRBBoxPostProcess: {num_top_queries: 20}

dino:
  architecture: DETR
  batch: 1
  hidden_dim: 32
  use_focal_loss: true
  DETR: {backbone: ResNet, transformer: DINOTransformer, detr_head: DINOHead}
  ResNet: *last_stages
  DINOTransformer: {num_queries: 30, num_encoder_layers: 1, num_decoder_layers: 2, dim_feedforward: 64}
  DETRBBoxPostProcess: {num_top_queries: 20}
