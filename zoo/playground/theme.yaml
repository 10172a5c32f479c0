# Bokeh draws on a canvas and in shadow roots, which the styles of page.html do not reach.
attrs:
  Plot:
    sizing_mode: stretch_both
    toolbar_location: null
    outline_line_color: null
    min_border: 4
  Grid:
    visible: false
  Axis:
    axis_line_color: "#CBD5E1"
    major_tick_line_color: "#CBD5E1"
    minor_tick_line_color: null
    major_label_text_font_size: 0.8rem
    axis_label_text_font_size: 0.9rem
    axis_label_text_font_style: normal
    axis_label_standoff: 0
  BasicTicker:
    desired_num_ticks: 4
  Legend:
    orientation: horizontal
    border_line_color: null
    label_text_font_size: 0.9rem
    margin: 0
    padding: 0
    spacing: 10
  Text:
    text_align: center
    text_baseline: middle
    text_font_size: 0.9rem
    text_font_style: bold
  HoverTool:
    line_policy: interp
    limit: 1
  Widget:
    margin: 0
    sizing_mode: stretch_width
    stylesheets:
      - |
        :host { font: inherit; --font-size: 1rem; }
        :host(.message) .bk-clearfix:not(:empty) {
          padding: 0.6rem 1rem; border-radius: 0.4rem; background: #B91C1C; color: white;
          max-height: 8rem; overflow: auto; overflow-wrap: anywhere;
        }
        :host(.script) .bk-clearfix { white-space: pre; }
        :host(.correct) { color: #15803D; }
        :host(.wrong) { color: #DC2626; font-weight: 600; }
        .bk-input, .bk-btn { font: inherit; height: 2.2rem; min-height: 2.2rem; }
        .bk-input[type=file] { padding: 0; border: 0; color: transparent; }
        .bk-input::file-selector-button { font: inherit; height: 2.2rem; width: 100%; }
        select.bk-input:not([multiple]):not([size]) { padding-left: 0.5rem; text-overflow: ellipsis; }
        .bk-btn { padding: 0 0.7rem; }
