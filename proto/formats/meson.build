# JSON that is not part of a served interface, described in the same language for the sake of its keys.
foreach name : ['gdrctl', 'message', 'probe', 'record', 'relay', 'snapshot', 'worker']
  generated_headers += custom_target(
    name + '.h', input: name + '.varlink', output: name + '.h',
    command: [generate, '@INPUT@', '@OUTPUT@'],
  )
endforeach
