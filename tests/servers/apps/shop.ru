# A Rack application, for Puma.
run(lambda do |env|
  sleep 0.04 if env['PATH_INFO'] == '/wait'
  [200, { 'Content-Length' => '2' }, ['ok']]
end)
